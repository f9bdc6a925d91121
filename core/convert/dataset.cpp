#include "core/convert/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/convert/in_order.h"
#include "core/convert/mean.h"
#include "core/convert/progress.h"
#include "core/data/blob_file.h"
#include "core/data/database.h"
#include "core/data/list_file.h"
#include "core/data/staged_folder.h"

namespace mini {
namespace {

using Order = std::vector<int64_t>;

struct Split {
  Order train;
  Order val;
};

// Each class gives its share, and keeps at least one example for training. A hash of the names
// decides which, so a dataset that has grown keeps most examples on their side.
Split split_by_share(const Examples& examples, double share, const Random& random) {
  std::vector<std::tuple<float, uint64_t, int64_t>> draws(examples.size);
  for (int64_t i = 0; i < examples.size; ++i)
    draws[i] = {examples.label ? examples.label(i) : 0, random.fork(examples.name(i)).key, i};
  std::sort(draws.begin(), draws.end());
  const auto share_of = [&](int64_t count) {
    return static_cast<int64_t>(std::ceil(share * static_cast<double>(count) - 1e-6));
  };
  Split split;
  for (int64_t first = 0, end = 0; first < examples.size; first = end) {
    while (end < examples.size && std::get<0>(draws[end]) == std::get<0>(draws[first])) ++end;
    const int64_t quota =
        std::min({share_of(end) - std::ssize(split.val), share_of(end - first), end - first - 1});
    for (int64_t k = first; k < end; ++k)
      (k - first < quota ? split.val : split.train).push_back(std::get<2>(draws[k]));
  }
  if (share > 0 && split.val.empty()) {
    throw Error({.code = Code::usage,
                 .message = cat("nothing is left for validation: ", examples.source,
                                " has no two records of one class"),
                 .help = "add records, or give --val-share 0"});
  }
  return split;
}

// The Data layer reads in order unless it is asked to shuffle, and Caffe's always does.
Split split_and_shuffle(const Examples& examples, const Destination& to) {
  constexpr double kUsualShare = 0.1;
  const Random random{to.seed};
  Split split;
  if (examples.held_out == 0) {
    split = split_by_share(examples, to.val_share.value_or(kUsualShare), random.fork("split"));
  } else {
    for (int64_t i = 0; i < examples.size; ++i)
      (i < examples.size - examples.held_out ? split.train : split.val).push_back(i);
  }
  const Random places = random.fork("order");
  for (Order* order : {&split.train, &split.val}) {
    std::sort(order->begin(), order->end(), [&](int64_t a, int64_t b) {
      return to.keep_order ? a < b : places.bits(a) < places.bits(b);
    });
  }
  return split;
}

class DatasetWriter {
 public:
  DatasetWriter(const Examples& examples, const Destination& to, std::string folder)
      : examples_(examples), to_(to), folder_(std::move(folder)) {}

  Summary write(const Split& split) {
    write_part("train", split.train);
    if (!split.val.empty()) write_part("val", split.val);
    progress_.clear();
    write_classes();
    if (mean_.has_image()) {
      write_mean_file(folder_ + "/mean.binaryproto", mean_.image());
      report("mean.binaryproto", "the mean of train_lmdb");
    }
    lines_.push_back("Mean of each channel: " + mean_.as_option());
    if (!mean_.has_image())
      lines_.push_back("The sizes differ, so there is no mean image; --size gives them all one");
    if (skipped_ > 0) lines_.push_back("Skipped " + counted(skipped_, "bad record"));
    return lines_;
  }

 private:
  struct Encoded {
    Example example;
    std::string record;
    std::string labels;
  };

  struct Output {
    std::optional<LmdbWriter> writer;
    int64_t records = 0;
    Shape shape;
    bool one_shape = true;
  };

  Encoded encode(int64_t i) const {
    Encoded encoded{examples_.read(i)};
    if (examples_.label) encoded.example.record.label = examples_.label(i);
    const Planes& record = encoded.example.record;
    encoded.record = to_.jpeg_quality > 0 ? record.jpeg_datum(to_.jpeg_quality) : record.datum();
    if (encoded.example.labels) encoded.labels = encoded.example.labels->datum();
    return encoded;
  }

  void write_part(const std::string& part, const Order& order) {
    const std::string names[] = {part + "_lmdb", part + "_labels_lmdb"};
    Output outputs[2];
    const auto append = [&](int which, const std::string& key, const Planes& planes,
                            std::string datum) {
      Output& out = outputs[which];
      if (out.records++ == 0) {
        out.writer.emplace(cat(folder_, '/', names[which]));
        out.shape = planes.shape;
      }
      out.one_shape &= planes.shape == out.shape;
      out.writer->append(key, std::move(datum));
    };
    in_order(
        std::ssize(order), [&](int64_t k) { return encode(order[k]); },
        [&](int64_t k, const auto& get) {
          progress_.show(done_++);
          Encoded encoded;
          try {
            encoded = get();
          } catch (Error& error) {
            return skip_or_throw(error, order[k]);
          }
          const Example& example = encoded.example;
          const std::string key = record_key(outputs[0].records, examples_.name(order[k]));
          append(0, key, example.record, std::move(encoded.record));
          if (example.labels) append(1, key, *example.labels, std::move(encoded.labels));
          if (part == "train") mean_.add(example.record);
          note_labels(example);
        });
    if (outputs[0].records == 0) {
      throw Error({.code = Code::record_invalid,
                   .message = cat("every record for ", names[0], " is bad"),
                   .help = "the warnings above say why",
                   .source = examples_.source});
    }
    for (int which = 0; which < 2 && outputs[which].writer; ++which) {
      Output& out = outputs[which];
      out.writer->finish();
      report(names[which], cat(counted(out.records, "record"), " of ",
                               out.one_shape ? cat("shape ", out.shape) : "several shapes"));
    }
  }

  void skip_or_throw(Error& error, int64_t i) {
    error.source =
        i < examples_.size - examples_.held_out ? examples_.source : examples_.val_source;
    error.record = examples_.name(i);
    if (!to_.skip_bad) {
      error.help += "\n--skip-bad leaves out such records";
      throw error;
    }
    progress_.clear();
    log_warning(cat("Skipped ", error.record, ": ", error.message));
    ++skipped_;
  }

  void note_labels(const Example& example) {
    constexpr float kVoid = 255;  // marks the pixels of a mask that belong to no class
    if (examples_.label) highest_ = std::max(highest_, example.record.label);
    if (!example.labels || !examples_.masks) return;
    for (int64_t i = 0, count = example.labels->shape.count(); i < count; ++i) {
      const float label = (*example.labels)[i];
      if (label != kVoid) highest_ = std::max(highest_, label);
    }
  }

  void write_classes() {
    const int64_t count = examples_.classes.empty() ? static_cast<int64_t>(highest_) + 1
                                                    : std::ssize(examples_.classes);
    if (count == 0) return;
    std::string text;
    for (int64_t k = 0; k < count; ++k) {
      std::string name = examples_.classes.empty() ? std::to_string(k) : examples_.classes[k];
      std::replace_if(
          name.begin(), name.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
      text += name + '\n';
    }
    write_file(folder_ + "/classes.txt", text);
    constexpr int64_t kMostShown = 10;
    const std::vector<std::string> shown(
        examples_.classes.begin(),
        examples_.classes.begin() + std::min(kMostShown, std::ssize(examples_.classes)));
    report("classes.txt", shown.empty() ? cat("the numbers 0 to ", count - 1)
                                        : cat(counted(count, "name"), ": ", join(shown),
                                              count > kMostShown ? " and more" : ""));
  }

  void report(const std::string& entry, const std::string& content) {
    lines_.push_back(cat(to_.folder, to_.folder.ends_with('/') ? "" : "/", entry, ": ", content));
  }

  const Examples& examples_;
  const Destination& to_;
  std::string folder_;
  RecordCounter progress_{"Converting", examples_.size};
  Summary lines_ = examples_.notes;
  Mean mean_;
  float highest_ = -1;
  int64_t done_ = 0;
  int64_t skipped_ = 0;
};

}  // namespace

Summary write_dataset(const Examples& examples, const Destination& to) {
  const Split split = split_and_shuffle(examples, to);
  StagedFolder folder(to.folder, {"classes.txt", "mean.binaryproto", "val_labels_lmdb", "val_lmdb",
                                  "train_labels_lmdb", "train_lmdb"});
  Summary lines;
  folder.fill(
      [&](const std::string& part) { lines = DatasetWriter(examples, to, part).write(split); });
  return lines;
}

std::string record_key(int64_t number, std::string_view name) {
  constexpr size_t kLongestName = 490;
  if (name.size() > kLongestName) name.remove_prefix(name.size() - kLongestName);
  return fmt::format("{:010}{}{}", number, name.empty() ? "" : "_", name);
}

std::vector<std::string> read_classes(const std::string& path) {
  std::vector<std::string> names;
  if (path.empty()) return names;
  for (const ListLine& line : read_list(path, "list of classes"))
    names.push_back(from_windows_1252(line.text));
  return names;
}

bool is_class_number(double label) {
  return std::abs(label) <= kLargestLabel && label == std::trunc(label);
}

}  // namespace mini
