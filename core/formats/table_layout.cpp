#include "core/formats/table_layout.h"

#include <algorithm>
#include <cctype>

#include "core/base/text.h"
#include "core/formats/codecs.h"

namespace mini {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool has_extension(std::string_view field) {
  const size_t dot = field.rfind('.');
  if (dot == kNowhere || dot == 0 || field.size() - dot < 4 || field.size() - dot > 5) return false;
  return std::all_of(field.begin() + dot + 1, field.end(),
                     [](unsigned char c) { return std::isalpha(c) != 0; });
}

bool any_word(std::string_view line, bool (*test)(std::string_view)) {
  for (size_t start = 0, end = 0; start < line.size(); start = end + 1) {
    end = std::min(line.find_first_of(" \t,;|\"'?", start), line.size());
    if (test(line.substr(start, end - start))) return true;
  }
  return false;
}

bool names_a_file(const Fields& row) { return std::any_of(row.begin(), row.end(), has_extension); }
bool ends_in_a_number(const Fields& row) { return row.size() > 1 && number_in(row.back()); }

// A path may hold spaces. Caffe ends it at the last one; where more than a number may follow, its
// extension tells.
Fields split_at_spaces(std::string line, Labels labels) {
  size_t gap = line.find_last_of(" \t");
  if (labels == Labels::none && (gap == kNowhere || has_image_extension(unquoted(line))))
    return {unquoted(line)};
  if (gap == kNowhere) return {line};
  if (labels == Labels::vector || labels == Labels::none ||
      (labels == Labels::word && !number_in(line.substr(gap + 1)))) {
    size_t at = gap;
    const auto ends_path = [&] {
      return has_extension(std::string_view(line).substr(0, line[at - 1] == '"' ? at - 1 : at));
    };
    while (at != kNowhere && at > 0 && !ends_path()) at = line.find_last_of(" \t", at - 1);
    if (at != kNowhere && at > 0) {
      gap = at;
    } else if (labels == Labels::vector) {
      gap = line.find_first_of(" \t");
    }
  }
  Fields fields = {unquoted(std::string(trimmed(line.substr(0, gap))))};
  line = trimmed(line.substr(gap + 1));
  if (labels != Labels::vector) return {fields[0], unquoted(line)};
  std::replace(line.begin(), line.end(), '\t', ' ');
  for (const std::string& word : split(line, ' ')) fields.push_back(unquoted(word));
  return fields;
}

[[noreturn]] void refuse(const Location& where, const std::string& message,
                         const std::string& help) {
  throw Error({.code = Code::config_syntax, .message = message, .help = help, .where = where});
}

}  // namespace

bool mentions_image(std::string_view line) { return any_word(line, has_image_extension); }
bool mentions_file(std::string_view line) { return any_word(line, has_extension); }

TableLayout::TableLayout(const std::vector<ListLine>& start, Labels kind,
                         const std::vector<std::string>& wanted, const std::string& file)
    : labels(kind) {
  choose_separator(start);
  find_first_row(start);
  if (labels == Labels::none && split(start[first_row].text).size() < 2) separator = ' ';
  const Fields row = split(start[first_row].text);
  width = row.size();
  find_header(start, file);
  if (separator != ' ') {
    auto path = std::find_if(row.begin(), row.end(), mentions_image);
    if (path == row.end()) path = std::find_if(row.begin(), row.end(), has_extension);
    path_column = path == row.end() ? 0 : path - row.begin();
  }
  if (labels != Labels::none) choose_columns(row, wanted, {file, start[first_row].number});
}

Fields TableLayout::split(const std::string& line) const {
  const bool spaces = separator == ' ' || (separator == '\t' && line.find('\t') == kNowhere);
  if (spaces) return split_at_spaces(line, labels);
  Fields fields = split_fields(line, separator);
  // People align a list with as many tabs as it takes.
  if (separator == '\t' && fields.size() - std::count(fields.begin(), fields.end(), "") == 2 &&
      width <= 2 && !fields[0].empty()) {
    std::erase(fields, "");
  }
  return fields;
}

std::string TableLayout::title(size_t column) const {
  return column < header.size() && !header[column].empty() ? header[column] : cat(column + 1);
}

// The one under which the lines look most like a file and its labels. Early lines count for more,
// so that the odd line that an error names is a later one.
void TableLayout::choose_separator(const std::vector<ListLine>& start) {
  char best = ' ';
  int64_t best_score = 1;
  for (const char candidate : {' ', '|', ',', ';', '\t'}) {
    separator = candidate;
    int64_t score = 0;
    for (int64_t i = 0; i < std::ssize(start); ++i) {
      if (candidate == '\t' && start[i].text.find('\t') == kNowhere) continue;
      const Fields row = split(start[i].text);
      if (row.size() < 2) continue;
      const int likeness = 1 + (names_a_file(row) ? 4 : 0) + (ends_in_a_number(row) ? 1 : 0);
      score += likeness * (2 * std::ssize(start) - i);
    }
    if (score < best_score) continue;
    best = candidate;
    best_score = score;
  }
  separator = best;
}

// A line that may name an image is never taken for a title: if it is faulty, it is refused.
void TableLayout::find_first_row(const std::vector<ListLine>& start) {
  const auto first = [&](auto is_row) { return std::find_if(start.begin(), start.end(), is_row); };
  auto row = first([&](const ListLine& line) {
    const Fields fields = split(line.text);
    return mentions_image(line.text) || (names_a_file(fields) && ends_in_a_number(fields));
  });
  // Titles are few. After more lines than that, the names simply have no extension.
  constexpr int64_t kMostTitles = 10;
  if (row == start.end() || row - start.begin() > kMostTitles) {
    const auto numbered =
        first([&](const ListLine& line) { return ends_in_a_number(split(line.text)); });
    row = std::min(row, numbered);
  }
  first_row = row == start.end() ? 0 : row - start.begin();
}

void TableLayout::find_header(const std::vector<ListLine>& start, const std::string& file) {
  std::optional<size_t> narrow;
  for (size_t i = 0; i < first_row; ++i) {
    Fields fields = split(start[i].text);
    if (start[i].text.starts_with("sep=") || fields.size() < 2) continue;
    const bool aligned = separator == ' ' || start[i].text.find(separator) == kNowhere;
    if (aligned && fields.size() + 1 == width) fields.insert(fields.begin(), "");
    // A line's leading tabs are gone by now, and with them an index column's empty title.
    if (separator == '\t' && fields.size() + 1 == width) fields.insert(fields.begin(), "");
    if (fields.size() < width && !aligned) narrow = i;
    const auto titled = [](const Fields& line) {
      return std::ranges::count_if(line, [](const auto& field) { return !field.empty(); });
    };
    const bool units =
        fields.size() == header.size() && titled(fields) < titled(header);  // under the titles
    if (!units && (fields.size() == width || (fields.size() > width && !aligned)))
      header = std::move(fields);
  }
  if (!header.empty()) {
    width = header.size();
  } else if (narrow) {
    refuse({file, start[first_row].number},
           cat("the line has ", width, " fields, and the header on line ", start[*narrow].number,
               " has ", split(start[*narrow].text).size()),
           cat("give each column a title, and put quotes round a field that holds a '", separator,
               '\''));
  }
}

void TableLayout::choose_columns(const Fields& row, const std::vector<std::string>& wanted,
                                 const Location& where) {
  std::vector<std::string> titles;
  for (size_t column = 0; column < width; ++column) titles.push_back(title(column));
  const auto listing = [&] {
    constexpr size_t kMostShown = 12;
    return join({titles.begin(), titles.begin() + std::min(width, kMostShown)}) +
           (width > kMostShown ? " and more" : "");
  };
  for (const std::string& name : wanted) {
    size_t column = std::find(titles.begin(), titles.end(), name) - titles.begin();
    for (size_t i = 0; i < width && column == width; ++i) column = cat(i + 1) == name ? i : width;
    if (column == width) {
      refuse({where.file}, cat("the table has no column \"", name, '"'),
             suggest(name, titles, "its columns are " + listing()));
    }
    label_columns.push_back(column);
  }
  for (size_t column = 0; column < width && wanted.empty(); ++column) {
    const bool titled = column < header.size() && !header[column].empty();
    const bool empty = column >= row.size() || row[column].empty();
    const bool row_number = !header.empty() && !titled && column < path_column;  // from pandas
    if (column == path_column || row_number) continue;
    (empty && !titled ? empty_columns : label_columns).push_back(column);
  }
  if (labels == Labels::vector || label_columns.size() < 2) return;
  std::vector<size_t> likely = label_columns;
  std::erase_if(likely, [&](size_t column) {
    const std::string name = lower_case(titles[column]);
    return name != "label" && name != "class";
  });
  if (likely.size() != 1 || !wanted.empty()) {
    refuse(where, cat("a list has one label on each line, and this has ", label_columns.size()),
           labels == Labels::word
               ? "choose one with --column, or make vector labels with mini_data csv"
               : "title one column \"label\", or make vector labels with mini_data csv");
  }
  label_columns = likely;
}

}  // namespace mini
