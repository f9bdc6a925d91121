#include "tools/convert/inspect.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/data/image_source.h"
#include "core/formats/codecs.h"
#include "tools/convert/contact_sheet.h"
#include "tools/convert/dataset.h"
#include "tools/convert/in_order.h"
#include "tools/convert/progress.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

using Print = std::function<void(const std::string&)>;

constexpr size_t kMostRows = 100;  // of a histogram or a table

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

struct Range {
  float low = INFINITY;
  float high = -INFINITY;
  double sum = 0;
  int64_t count = 0;

  void add(float value) {
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
    ++count;
  }
  std::string str() const {
    return fmt::format("{:.5g} to {:.5g}, mean {:.5g}", low, high,
                       sum / static_cast<double>(count));
  }
};

// A database, with the one that holds its masks or vectors if there is one.
class Part {
 public:
  explicit Part(const std::string& path) : records_(read_datums(path, Colour::as_stored)) {
    const std::string labels = labels_beside(path);
    if (!labels.empty()) labels_ = read_datums(labels, Colour::as_stored);
    if (!labels_ || labels_->size() == size()) return;
    throw Error({.code = Code::shape_mismatch,
                 .message = cat(path, " has ", counted(size(), "record"), ", and ", labels, " has ",
                                labels_->size()),
                 .help = "make both again, in one go",
                 .where = {labels}});
  }

  int64_t size() const { return records_->size(); }
  bool is_rgb() const { return records_->provenance.decoding.rgb; }

  Example read(int64_t i) const {
    Example example{read(*records_, i)};
    if (labels_) example.labels = read(*labels_, i);
    return example;
  }

 private:
  static Planes read(const ImageReader& reader, int64_t i) {
    try {
      Planes planes = Planes::of(reader.read(i));
      for (const float value : planes.floats) {
        if (std::isfinite(value)) continue;
        throw Error({.code = Code::non_finite,
                     .message = "the record holds " + exact(value),
                     .help = "remove the record, or make the dataset again"});
      }
      return planes;
    } catch (Error& error) {
      error.source = reader.name();
      error.record = reader.key(i);
      throw;
    }
  }

  std::unique_ptr<ImageReader> records_;
  std::unique_ptr<ImageReader> labels_;
};

bool is_mask(const Example& example) {
  return example.labels && example.labels->shape[0] == 1 && example.labels->shape.count() > 1;
}

class Tally {
 public:
  explicit Tally(const std::vector<std::string>& classes) : classes_(classes) {}

  void add(const Example& example) {
    const Planes& record = example.record;
    ++shapes_[cat(record.shape, record.bytes.empty() ? " floats" : " bytes")];
    for (int64_t i = 0, count = record.shape.count(); i < count; ++i) values_.add(record[i]);
    if (!example.labels) {
      if (record.label) ++counts_[static_cast<int64_t>(*record.label)];
    } else if (is_mask(example)) {
      add_mask(*example.labels);
    } else {
      const Planes& labels = *example.labels;
      columns_.resize(std::max<size_t>(columns_.size(), labels.shape[0]));
      const int64_t area = labels.shape.count(1);
      for (int64_t i = 0, count = labels.shape.count(); i < count; ++i)
        columns_[i / area].add(labels[i]);
    }
  }

  void print_to(const Print& print) const {
    if (shapes_.empty()) return;
    print("  shapes  " + shapes());
    print("  values  " + values_.str());
    if (!counts_.empty() && !fractions_) print_histogram(print);
    if (fractions_) print("  labels  " + pixels_.str());
    if (!columns_.empty()) print("  labels  " + counted(std::ssize(columns_), "column"));
    for (size_t k = 0; k < std::min(columns_.size(), kMostRows); ++k)
      print(fmt::format("    {:>5} {:<{}} {}", k, name_of(k), name_width(), columns_[k].str()));
  }

 private:
  void add_mask(const Planes& mask) {
    for (int64_t i = 0, end = 0, count = mask.shape.count(); i < count; i = end) {
      for (; end < count && mask[end] == mask[i]; ++end) pixels_.add(mask[i]);
      fractions_ |= !is_class_number(mask[i]);
      if (!fractions_) counts_[static_cast<int64_t>(mask[i])] += end - i;
    }
  }

  std::string shapes() const {
    constexpr size_t kMostShown = 3;
    std::vector<std::pair<int64_t, std::string>> common;
    for (const auto& [shape, count] : shapes_) common.emplace_back(-count, shape);
    std::sort(common.begin(), common.end());
    std::vector<std::string> shown;
    for (size_t k = 0; k < std::min(common.size(), kMostShown); ++k)
      shown.push_back(cat(-common[k].first, " of ", common[k].second));
    if (common.size() > kMostShown)
      shown.push_back(cat("and ", common.size() - kMostShown, " more"));
    return join(shown);
  }

  std::string name_of(int64_t label) const {
    const bool named = label >= 0 && label < std::ssize(classes_) && classes_[label] != cat(label);
    return named ? classes_[label] : "";
  }

  size_t name_width() const {
    size_t width = 0;
    for (size_t k = 0; k < std::min(classes_.size(), kMostRows); ++k)
      width = std::max(width, name_of(k).size());
    return width;
  }

  // A class that is named and never occurs gets its row too.
  void print_histogram(const Print& print) const {
    constexpr int64_t kBar = 40;
    std::map<int64_t, int64_t> counts = counts_;
    for (int64_t k = 0; k < std::ssize(classes_); ++k) counts[k];
    const auto [rarest, commonest] =
        std::minmax_element(counts.begin(), counts.end(),
                            [](const auto& a, const auto& b) { return a.second < b.second; });
    print(cat("  labels  ", counts_.size(), " from ", counts_.begin()->first, " to ",
              counts_.rbegin()->first, pixels_.count > 0 ? ", counted in pixels" : ""));
    size_t rows = 0;
    for (const auto& [label, count] : counts) {
      if (rows++ == kMostRows) {
        return print(cat("    and ", counts.size() - kMostRows, " more; of all, label ",
                         rarest->first, " has the fewest, ", rarest->second, ", and label ",
                         commonest->first, " the most, ", commonest->second));
      }
      print(fmt::format("    {:>5} {:<{}} {:>{}}{}{}", label, name_of(label), name_width(), count,
                        cat(commonest->second).size(), count > 0 ? " " : "",
                        std::string(ceil_div(count * kBar, commonest->second), '#')));
    }
  }

  const std::vector<std::string>& classes_;
  std::map<std::string, int64_t> shapes_;
  Range values_;
  std::map<int64_t, int64_t> counts_;
  Range pixels_;            // of the masks
  bool fractions_ = false;  // they are no classes then, but depths or the like
  std::vector<Range> columns_;
};

// Records from all over the part, in the order of their labels.
std::string contact_sheet(const Part& part, std::vector<std::pair<float, int64_t>> chosen,
                          bool rgb) {
  const bool masks = is_mask(part.read(chosen[0].second));
  if (masks) chosen.resize(std::min<size_t>(chosen.size(), ContactSheet::kTiles / 2));
  std::sort(chosen.begin(), chosen.end());
  ContactSheet sheet(std::ssize(chosen) * (masks ? 2 : 1));
  for (const auto& [label, i] : chosen) {
    const Example example = part.read(i);
    sheet.add_image(
        example.record, rgb,
        example.labels || !example.record.label ? "" : cat(static_cast<int64_t>(label)));
    if (masks) sheet.add_mask(*example.labels);
  }
  return sheet.png();
}

}  // namespace

void inspect_dataset(const Inspection& request, const Print& print) {
  fs::path path = request.path;
  if (!path.has_filename()) path = path.parent_path();
  const bool is_folder = is_there(path / "train_lmdb");
  std::vector<std::string> paths = {is_folder ? path / "train_lmdb" : path};
  for (const char* name : {"val_lmdb", "test_lmdb"}) {
    if (is_folder && is_there(path / name)) paths.push_back(path / name);
  }
  const std::vector<std::string> classes =
      read_classes(request.classes.empty() ? classes_beside(paths[0]) : request.classes);
  const std::string sheet_file = request.sheet.empty() ? "contact_sheet.png" : request.sheet;
  require_writable_place(sheet_file);

  constexpr size_t kMostProblems = 20;
  std::vector<Report> problems;
  std::string sheet;
  for (const std::string& database : paths) {
    const Part part(database);
    Tally tally(classes);
    RecordCounter progress("Reading", part.size());
    std::vector<std::pair<float, int64_t>> chosen;
    int64_t bad = 0;
    in_order(
        part.size(), [&](int64_t i) { return part.read(i); },
        [&](int64_t i, const auto& get) {
          progress.show(i);
          try {
            const Example example = get();
            tally.add(example);
            if (i * ContactSheet::kTiles >= std::ssize(chosen) * part.size())
              chosen.emplace_back(example.record.label.value_or(0), i);
          } catch (const Error& error) {
            ++bad;
            if (problems.size() < kMostProblems) problems.push_back(error);
          }
        });
    progress.clear();
    print(
        cat(database, ": ", counted(part.size(), "record"), bad > 0 ? cat(", ", bad, " bad") : ""));
    tally.print_to(print);
    if (sheet.empty() && !chosen.empty())
      sheet = contact_sheet(part, chosen, request.rgb || part.is_rgb());
  }
  if (!sheet.empty()) {
    if (request.sheet.empty()) make_way(sheet_file, is_our_png);
    write_file(sheet_file, sheet);
    print("Contact sheet: " + sheet_file);
  }
  if (problems.empty()) return;
  Error error(problems[0]);
  error.further.assign(problems.begin() + 1, problems.end());
  throw std::move(error);
}

}  // namespace mini
