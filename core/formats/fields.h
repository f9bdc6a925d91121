// The fields of a table's line, and the numbers in them, as spreadsheets and people write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace mini {

using Fields = std::vector<std::string>;

// Trimmed and unquoted, and without the empty ones at the end.
Fields split_fields(std::string_view line, char separator);

// A finite number with a decimal point or comma, or true or false.
std::optional<double> number_in(std::string_view field);

// Holds a file to one decimal mark, since the other would be grouping thousands.
class DecimalMark {
 public:
  explicit DecimalMark(char usual) : usual_(usual) {}

  void see(const std::string& number, const Location& where);  // throws if the mark changes
  void require_certain() const;  // throws if the mark is unusual, and could always be grouping

 private:
  char usual_;
  char mark_ = 0;
  bool certain_ = false;
  std::string first_;
  Location first_at_;
};

}  // namespace mini
