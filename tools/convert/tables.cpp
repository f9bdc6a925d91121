// Lists, with a class for each image, and CSV files, with a vector of labels.
#include <algorithm>
#include <map>

#include "core/base/encoding.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/image_table.h"
#include "tools/convert/dataset.h"
#include "tools/convert/image_files.h"

namespace mini {
namespace {

// The source's table, and the validation set's if there is one, with their rows counted through.
class Tables {
 public:
  Tables(const DataOrigin& from, Labels labels) : from_(from) {
    const std::string root = from.root + (from.root.empty() || from.root.ends_with('/') ? "" : "/");
    all.push_back(read_image_table({from.path, root, labels, from.columns}));
    if (!from.val.empty()) all.push_back(read_image_table({from.val, root, labels, from.columns}));
  }

  std::pair<const ImageTable&, int64_t> row(int64_t i) const {
    const int64_t first = std::ssize(all[0].rows);
    return {all[i < first ? 0 : 1], i < first ? i : i - first};
  }

  Location where(const ImageTable& table, int64_t row) const {
    return {&table == all.data() ? from_.path : from_.val, table.rows[row].line};
  }

  Examples examples() const {
    Examples examples{.source = from_.path,
                      .held_out = all.size() > 1 ? std::ssize(all[1].rows) : 0,
                      .val_source = from_.val,
                      .provenance = {from_.decoding, true}};
    examples.size = std::ssize(all[0].rows) + examples.held_out;
    examples.name = [this](int64_t i) {
      const auto [table, at] = row(i);
      return table.rows[at].path;
    };
    examples.read = [this](int64_t i) { return Example{image(i)}; };
    for (const ImageTable& table : all)
      examples.notes.insert(examples.notes.end(), table.notes.begin(), table.notes.end());
    return examples;
  }

  Planes image(int64_t i) const {
    const auto [table, at] = row(i);
    try {
      const std::string file = table.file(at);
      require_exists(file, "image",
                     "check the path, or name the folder that it counts from with --root");
      return Planes::of(from_.decoding.resized(from_.decoding.read(file)));
    } catch (Error& error) {
      error.code = Code::record_invalid;
      error.where = where(table, at);
      throw;
    }
  }

  std::vector<ImageTable> all;

 private:
  const DataOrigin& from_;
};

// What R, pandas, spreadsheets and people write for no value. Some of it may be a class among
// words.
bool is_blank(const std::string& word, bool among_numbers) {
  const std::string padded = cat(' ', lower_case(word), ' ');
  const auto is_in = [&](std::string_view words) {
    return words.find(padded) != std::string_view::npos;
  };
  return is_in(" na n/a #n/a <na> nan null ") ||
         (among_numbers && is_in(" none nil ? - . unknown missing "));
}

// Numbers stand for themselves. Names count in the order of `classes`, or sorted if it is empty.
class Numbering {
 public:
  Numbering(const Tables& tables, Examples& examples, std::string classes_file)
      : count_(std::ssize(examples.classes)), file_(std::move(classes_file)) {
    std::vector<std::string>& classes = examples.classes;
    std::map<std::string, int64_t> uses;
    for (const float word : tables.all[0].values)
      ++uses[tables.all[0].names[static_cast<size_t>(word)]];
    const auto is_named = [&](const auto& use) {
      return !number_in(use.first) && !is_blank(use.first, true);
    };
    const auto is_listed = [&](const auto& use) {
      return !number_in(use.first) && std::ranges::count(classes, use.first) > 0;
    };
    const int64_t named = std::ranges::count_if(uses, is_named);
    numbers_ = named == 0 && std::ranges::none_of(uses, is_listed);
    if (!numbers_ && classes.empty()) {
      std::erase_if(uses, [](const auto& use) { return is_blank(use.first, false); });
      if (2 * named < std::ssize(uses)) {
        log_warning({Code::class_names,
                     cat("The label ", std::ranges::find_if(uses, is_named)->first,
                         " is no number, so all labels are taken for names, and numbered anew")});
      }
      for (const auto& [name, usual] : usual_spellings(uses, examples.notes)) {
        if (name == usual) classes.push_back(name);
      }
      sort_class_names(classes);
    }
    for (int64_t k = 0; k < std::ssize(classes); ++k) places_.emplace(classes[k], k);
    for (int64_t k = 0; k < std::ssize(classes); ++k) places_.emplace(folded_name(classes[k]), k);
  }

  bool is_missing(const std::string& word) const {
    return is_blank(word, numbers_) && !places_.contains(word);
  }

  float label(const std::string& word, const Location& where) const {
    const auto refuse = [&](Code code, const std::string& message, const std::string& help) {
      return Error({.code = code, .message = message, .help = help, .where = where});
    };
    if (const std::optional<double> number = number_in(word); number && numbers_) {
      if (!is_class_number(*number)) {
        throw refuse(Code::index_not_integer,
                     cat("label ", word, " is not an integer that a record can hold"),
                     "give class numbers, or store any numbers with mini_data csv");
      }
      if (count_ == 0 || *number < static_cast<double>(count_)) return static_cast<float>(*number);
      throw refuse(Code::label_out_of_range, cat("label ", word, " is outside [0, ", count_, ')'),
                   cat("labels count from 0, and ", file_, " has ", counted(count_, "name")));
    }
    for (const std::string& spelling : {word, folded_name(word)}) {
      if (const auto place = places_.find(spelling); place != places_.end()) return place->second;
    }
    std::vector<std::string> known;
    for (const auto& entry : places_) known.push_back(entry.first);
    throw refuse(
        Code::label_out_of_range,
        cat("the class ", word, " is not in ", file_.empty() ? "the training list" : file_),
        suggest(word, known, "add it there, or remove the line"));
  }

 private:
  int64_t count_;
  std::string file_;
  bool numbers_ = false;
  std::map<std::string, float> places_;
};

}  // namespace

Summary convert_list(const DataOrigin& from, const Destination& to) {
  Tables tables(from, Labels::word);
  Examples examples = tables.examples();
  examples.classes = read_classes(from.classes);
  const Numbering numbering(tables, examples, from.classes);
  std::map<int64_t, Report> unlabelled;
  int64_t number = 0;
  for (ImageTable& table : tables.all) {
    for (int64_t row = 0; row < std::ssize(table.rows); ++row, ++number) {
      float& value = table.values[row];
      const std::string& word = table.names[static_cast<size_t>(value)];
      const bool missing = numbering.is_missing(word);
      if (missing) {
        unlabelled[number] = {
            .code = Code::record_invalid,
            .message = cat("the label is ", word, ", which stands for none"),
            .help = "fill it in; if it is a class, list the classes with --classes",
            .where = tables.where(table, row)};
      }
      value = missing ? -1 : numbering.label(word, tables.where(table, row));
    }
  }
  examples.read = [&](int64_t i) {
    if (unlabelled.contains(i)) throw Error(unlabelled.at(i));
    return Example{tables.image(i)};
  };
  examples.label = [&](int64_t i) {
    const auto [table, row] = tables.row(i);
    return table.values[row];
  };
  return write_dataset(examples, to);
}

Summary convert_csv(const DataOrigin& from, const Destination& to) {
  const Tables tables(from, Labels::vector);
  const ImageTable& first = tables.all.front();
  const ImageTable& last = tables.all.back();
  if (first.width != last.width ||
      (!first.names.empty() && !last.names.empty() && first.names != last.names)) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat(from.val, " has other columns than ", from.path),
                 .help = "give both the same, or choose them by title with --columns",
                 .where = {from.val}});
  }
  Examples examples = tables.examples();
  examples.classes = first.names;
  for (int64_t k = std::ssize(first.names); k < first.width; ++k)
    examples.classes.push_back(cat(k));
  examples.read = [&](int64_t i) {
    const auto [table, row] = tables.row(i);
    const auto values = table.values.begin() + row * table.width;
    return Example{tables.image(i),
                   Planes{.shape = {table.width, 1, 1},
                          .floats = std::vector<float>(values, values + table.width)}};
  };
  return write_dataset(examples, to);
}

}  // namespace mini
