// Text files with one item a line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mini {

struct ListLine {
  std::string text;  // without the white space around it
  int number = 0;
};

// Gives the lines that are not blank.
class ListFile {
 public:
  // Throws file-corrupt unless the file is text and has such a line.
  ListFile(std::string path, const std::string& what);

  std::optional<ListLine> next();

 private:
  std::string path_;
  std::string text_;
  size_t start_ = 0;
  int number_ = 0;
};

std::vector<ListLine> read_list(const std::string& path, const std::string& what);

// Without the spaces, tabs and invisible marks around it.
std::string_view trimmed(std::string_view text);

std::string unquoted(const std::string& path);

}  // namespace mini
