// What the first lines of an image list or table tell about the rest.
#pragma once

#include "core/formats/fields.h"
#include "core/formats/list_file.h"

namespace mini {

enum class Labels : uint8_t {
  number,  // one on each line, as in Caffe's lists
  word,    // one, which may be the name of a class
  vector,  // any count of numbers
  none,    // whatever stands beside the path is passed over
};

struct TableLayout {
  // `wanted` names the columns of the labels, by title or from 1. By default they are all but the
  // path's and those without a title.
  TableLayout(const std::vector<ListLine>& start, Labels kind,
              const std::vector<std::string>& wanted, const std::string& file);

  Fields split(const std::string& line) const;
  std::string title(size_t column) const;  // or its number

  Labels labels;
  char separator = ' ';  // which stands for any white space
  size_t first_row = 0;  // in `start`: titles and the header come before it
  Fields header;         // empty if there is none
  size_t width = 0;
  size_t path_column = 0;
  std::vector<size_t> label_columns;
  std::vector<size_t> empty_columns;  // no title, and nothing in the first row

 private:
  void choose_separator(const std::vector<ListLine>& start);
  void find_first_row(const std::vector<ListLine>& start);
  void find_header(const std::vector<ListLine>& start, const std::string& file);
  void choose_columns(const Fields& row, const std::vector<std::string>& wanted,
                      const Location& where);
};

// Some word in it has an image's extension, or any extension.
bool mentions_image(std::string_view line);
bool mentions_file(std::string_view line);

}  // namespace mini
