// A list or a CSV file that gives images their labels. docs/data.md has the forms that it may take.
#pragma once

#include "core/formats/table_layout.h"

namespace mini {

struct TableRequest {
  std::string path;
  std::string root;  // put before each path as it is
  Labels labels = Labels::number;
  std::vector<std::string> columns;
};

struct ImageTable {
  struct Row {
    std::string path;
    int line = 0;
  };

  std::vector<Row> rows;
  std::vector<float> values;  // `width` for each row; for words, places in `names`
  int64_t width = 1;
  std::vector<std::string> names;  // the words, or the titles of a vector's columns
  std::vector<std::string> notes;  // of lines that were taken for titles or comments

  std::string root;
  std::string folder;  // the table's own, if the paths count from there

  std::string file(int64_t row) const;
};

// Throws config-syntax, with the line, for whatever it would otherwise have to guess.
ImageTable read_image_table(const TableRequest& request);

}  // namespace mini
