#include "tools/convert/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/staged_folder.h"
#include "core/base/text.h"
#include "core/data/decoding.h"
#include "core/formats/blob_file.h"
#include "core/formats/database.h"
#include "tools/convert/in_order.h"
#include "tools/convert/mean.h"
#include "tools/convert/progress.h"
#include "tools/convert/split.h"

namespace mini {
namespace {

using Order = std::vector<int64_t>;

// What has to be known of all the examples before the first is written.
struct Survey {
  std::vector<int64_t> originals;  // for each, the first that is the same image
  bool black_and_white = false;    // the masks hold 0 and white, and nothing else

  static Survey of(const Examples& examples, const Destination& to) {
    Survey survey{std::vector<int64_t>(examples.size)};
    std::iota(survey.originals.begin(), survey.originals.end(), 0);
    const bool splits = examples.held_out > 0 || to.val_share != 0;
    if (!splits && !examples.masks) return survey;
    std::unordered_map<size_t, int64_t> firsts;
    Glimpse all;
    RecordCounter progress("Looking through", examples.size);
    in_order(
        examples.size, [&](int64_t i) { return Glimpse::of(examples.read(i)); },
        [&](int64_t i, const auto& get) {
          progress.show(i);
          try {
            const Glimpse one = get();
            if (one.image && splits)
              survey.originals[i] = firsts.try_emplace(*one.image, i).first->second;
            all.white |= one.white;
            all.grey |= one.grey;
          } catch (const Error&) {  // it is reported in its turn
          }
        });
    survey.black_and_white =
        examples.masks && all.white && !all.grey && examples.classes.size() <= 2;
    return survey;
  }

 private:
  struct Glimpse {
    std::optional<size_t> image;  // a hash. Rows of a table may well be equal, and have none
    bool white = false;
    bool grey = false;

    static Glimpse of(const Example& example) {
      Glimpse glimpse;
      const auto& [shape, bytes, floats, label] = example.record;
      const std::string_view content =
          bytes.empty()
              ? std::string_view(reinterpret_cast<const char*>(floats.data()), 4 * floats.size())
              : std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      if (shape.count(1) > 1) glimpse.image = std::hash<std::string_view>()(content) + shape[2];
      for (int64_t i = 0, count = example.labels ? example.labels->shape.count() : 0; i < count;
           ++i) {
        const float value = (*example.labels)[i];
        const bool white = value == UINT8_MAX || value == UINT16_MAX;
        glimpse.white |= white;
        glimpse.grey |= !white && value != 0;
      }
      return glimpse;
    }
  };
};

class DatasetWriter {
 public:
  DatasetWriter(const Examples& examples, const Destination& to, std::string folder)
      : examples_(examples),
        to_(to),
        folder_(std::move(folder)),
        survey_(Survey::of(examples, to)) {}

  Summary write() {
    const Split split = split_and_shuffle(examples_, survey_.originals, to_, lines_);
    if (survey_.black_and_white)
      lines_.push_back("The masks are black and white: 0 is class 0, and 255 is class 1");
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
    bool floats = false;
  };

  Encoded encode(int64_t i) const {
    Encoded encoded{examples_.read(i)};
    if (examples_.label) encoded.example.record.label = examples_.label(i);
    const Planes& record = encoded.example.record;
    const int quality = examples_.provenance.decoding.jpeg_quality;
    encoded.record = quality > 0 ? record.jpeg_datum(quality) : record.datum();
    if (survey_.black_and_white) {
      for (uint8_t& value : encoded.example.labels->bytes) value = value != 0 ? 1 : 0;
      for (float& value : encoded.example.labels->floats) value = value != 0 ? 1 : 0;
    }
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
      out.floats |= planes.bytes.empty();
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
      Provenance provenance = which == 0 ? examples_.provenance : Provenance{};
      provenance.floats = out.floats;
      provenance.one_size = out.one_shape;
      provenance.write(out.writer->part());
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
    log_warning({Code::data_skipped, cat("Skipped ", error.record, ": ", error.message)});
    ++skipped_;
  }

  void note_labels(const Example& example) {
    constexpr float kVoid = 255;  // marks the pixels of a mask that belong to no class
    if (examples_.label) highest_ = std::max(highest_, *example.record.label);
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
    if (highest_ >= static_cast<float>(count)) {
      throw Error({.code = Code::label_out_of_range,
                   .message = cat("label ", highest_, " is outside [0, ", count, ')'),
                   .help = cat("labels count from 0, and --classes has ", counted(count, "name")),
                   .source = examples_.source});
    }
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
  Survey survey_;
  RecordCounter progress_{"Converting", examples_.size};
  Summary lines_ = examples_.notes;
  Mean mean_;
  float highest_ = -1;
  int64_t done_ = 0;
  int64_t skipped_ = 0;
};

}  // namespace

Summary write_dataset(const Examples& examples, const Destination& to) {
  StagedFolder folder(to.folder, {"classes.txt", "mean.binaryproto", "val_labels_lmdb", "val_lmdb",
                                  "train_labels_lmdb", "train_lmdb"});
  Summary lines;
  folder.fill([&](const std::string& part) { lines = DatasetWriter(examples, to, part).write(); });
  return lines;
}

std::string record_key(int64_t number, std::string_view name) {
  constexpr size_t kLongestName = 490;
  if (name.size() > kLongestName) name.remove_prefix(name.size() - kLongestName);
  return fmt::format("{:010}{}{}", number, name.empty() ? "" : "_", name);
}

bool is_class_number(double label) {
  return std::abs(label) <= kLargestLabel && label == std::trunc(label);
}

}  // namespace mini
