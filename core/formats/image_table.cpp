#include "core/formats/image_table.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/narrowing.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLinesJudged = 100;

std::string in_quotes(const std::string& text) {
  constexpr size_t kMostShown = 80;
  return cat('"', text.substr(0, kMostShown), '"');
}

class RowParser {
 public:
  RowParser(const TableLayout& layout, const std::string& path, ImageTable& table)
      : layout_(layout), where_(path), table_(table) {}

  void add(const ListLine& line) {
    Fields row = layout_.split(line.text);
    if (row.empty() ||
        (line.text.starts_with('#') && !number_in(row.back()) && !mentions_image(line.text)) ||
        row == layout_.header)
      return;
    where_.line = line.number;
    if (layout_.labels != Labels::none) require_fit(line.text, row);
    row.resize(layout_.width);
    for (const size_t column : layout_.label_columns) add_label(row[column], column);
    table_.rows.push_back({std::move(row[layout_.path_column]), line.number});
  }

  void finish() const { mark_.require_certain(); }

 private:
  std::string separator_name() const {
    const char c = layout_.separator;
    return c == ' '    ? "a space"
           : c == '\t' ? "a tab"
           : c == ','  ? "a comma"
           : c == ';'  ? "a semicolon"
                       : "a |";
  }

  void require_fit(const std::string& text, const Fields& row) const {
    const bool spaced_number = layout_.separator == ' ' && layout_.labels == Labels::number;
    if (row.size() < 2 || layout_.label_columns.empty() ||
        (spaced_number && !number_in(row.back()))) {
      refuse(
          cat("the line ", in_quotes(text), " does not end in ", separator_name(), " and a label"),
          layout_.labels == Labels::word
              ? "write every line in the same way: a path, then its label"
              : "write every line in the same way: a path, then its label as a number");
    }
    const auto is_filled = [&](size_t column) {
      return column < row.size() && !row[column].empty();
    };
    if (row.size() > layout_.width ||
        std::any_of(layout_.empty_columns.begin(), layout_.empty_columns.end(), is_filled)) {
      refuse(cat("the line ", in_quotes(text), " has more fields than the first"),
             cat("give every line the same fields, and put quotes round one that holds ",
                 separator_name()));
    }
    if (!is_filled(layout_.path_column)) {
      refuse(cat("the line ", in_quotes(text), " names no image"),
             "add its path, or remove the line");
    }
  }

  void add_label(const std::string& field, size_t column) {
    if (field.empty())
      refuse(cat("column ", layout_.title(column), " is empty"), "fill it in, or remove the line");
    if (layout_.labels == Labels::word) {
      const auto [word, fresh] = words_.try_emplace(field, words_.size());
      if (fresh) table_.names.push_back(field);
      if (number_in(field)) mark_.see(field, where_);
      table_.values.push_back(static_cast<float>(word->second));
      return;
    }
    const std::optional<double> number = number_in(field);
    if (!number) {
      refuse(cat("column ", layout_.title(column), " holds ", in_quotes(field),
                 ", which is not a finite number"),
             layout_.labels == Labels::vector
                 ? "write a plain number, or choose the labels' columns with --columns"
                 : "write a plain number; mini_data list also takes the names of classes");
    }
    mark_.see(field, where_);
    table_.values.push_back(narrowed(*number, where_.file));
  }

  [[noreturn]] void refuse(const std::string& message, const std::string& help) const {
    throw Error({.code = Code::config_syntax, .message = message, .help = help, .where = where_});
  }

  const TableLayout& layout_;
  Location where_;
  ImageTable& table_;
  DecimalMark mark_{layout_.separator == ';' ? ',' : '.'};
  std::map<std::string, size_t> words_;
};

bool is_there(const ImageTable& table, int64_t row) {
  std::error_code ignored;
  return fs::exists(table.file(row), ignored);
}

// A path from Windows has backslashes. A file that has just that name wins.
void respell(ImageTable& table, int64_t row) {
  std::string& path = table.rows[row].path;
  std::string other = path;
  std::replace(other.begin(), other.end(), '\\', '/');
  if (other != path && !is_there(table, row)) path = other;
}

// The first image that is found tells whether paths count from the working directory or the table.
void find_folder(ImageTable& table, const std::string& path) {
  for (size_t row = 0; row < std::min(kLinesJudged, table.rows.size()); ++row) {
    const std::string listed = table.rows[row].path;
    for (const std::string& folder : {std::string(), fs::path(path).parent_path().string()}) {
      table.folder = folder;
      respell(table, static_cast<int64_t>(row));
      if (is_there(table, static_cast<int64_t>(row))) return;
      table.rows[row].path = listed;
    }
  }
  table.folder.clear();
}

// Whether the line, up to some separator, is the name of a file.
bool starts_with_a_file(const std::string& line, const TableRequest& request) {
  constexpr size_t kLongestPath = 4096;
  for (size_t end = 0; (end = line.find_first_of(" \t,;|", end + 1)) < kLongestPath;) {
    std::error_code ignored;
    if (fs::is_regular_file(
            resolve_path(request.root + unquoted(line.substr(0, end)), request.path), ignored))
      return true;
  }
  return false;
}

// A row with a # before it, unless a file's name really starts with one.
bool is_commented_out(const std::string& line, const TableRequest& request) {
  if (!line.starts_with('#')) return false;
  const bool row = mentions_image(line) || number_in(line.substr(line.find_last_of(" \t,;|") + 1));
  return row && !starts_with_a_file(line, request);
}

// A table of numbers alone would be refused for whichever of its columns came first.
void require_images(const std::vector<ListLine>& start, const TableRequest& request) {
  const auto names_one = [&](const ListLine& line) {
    return line.text.find('/') != std::string::npos || mentions_file(line.text) ||
           starts_with_a_file(line.text, request);
  };
  if (request.labels != Labels::vector || std::ranges::any_of(start, names_one)) return;
  throw Error(
      {.code = Code::config_syntax,
       .message = "the table has no column of image files",
       .help = "add each row's image; for numbers alone, save them as arrays for mini_data npy",
       .where = {request.path}});
}

}  // namespace

std::string ImageTable::file(int64_t row) const {
  return fs::path(folder) / (root + rows[row].path);
}

ImageTable read_image_table(const TableRequest& request) {
  ListFile file(request.path, request.labels == Labels::vector ? "table" : "image list");
  int64_t comments = 0;
  const auto next = [&] {
    std::optional<ListLine> line = file.next();
    for (; line && is_commented_out(line->text, request); ++comments) line = file.next();
    return line;
  };
  const Error empty({.code = Code::file_corrupt,
                     .message = request.path + " names no image",
                     .help = "give a path and a label on each line",
                     .where = {request.path}});
  std::vector<ListLine> start;
  while (start.size() < kLinesJudged) {
    std::optional<ListLine> line = next();
    if (!line) break;
    start.push_back(std::move(*line));
  }
  if (start.empty()) throw Error(empty);
  require_images(start, request);
  const TableLayout layout(start, request.labels, request.columns, request.path);
  ImageTable table{.width = std::ssize(layout.label_columns), .root = request.root};
  if (request.labels == Labels::vector && !layout.header.empty()) {
    for (const size_t column : layout.label_columns) table.names.push_back(layout.title(column));
  }
  if (layout.first_row > 0) {
    table.notes.push_back(cat(request.path, ": the images start on line ",
                              start[layout.first_row].number, ", below ",
                              in_quotes(start[layout.first_row - 1].text)));
  }

  RowParser parser(layout, request.path, table);
  for (size_t i = layout.first_row; i < start.size(); ++i) parser.add(start[i]);
  while (const std::optional<ListLine> line = next()) parser.add(*line);
  parser.finish();
  if (table.rows.empty()) throw Error(empty);
  if (comments > 0)
    table.notes.push_back(
        cat(request.path, ": left out ", counted(comments, "row"), " with a # in front"));
  find_folder(table, request.path);
  for (int64_t row = 0; row < std::ssize(table.rows); ++row) respell(table, row);
  return table;
}

}  // namespace mini
