#include "core/data/datum.h"

#include <filesystem>

#include "core/base/error.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/data/part_reader.h"
#include "core/formats/database.h"
#include "core/formats/narrowing.h"
#include "proto/blob.pb.h"

namespace mini {
namespace {

[[noreturn]] void refuse(const std::string& message) {
  throw Error({.code = Code::record_invalid,
               .message = message,
               .help = "remove the record, or make the dataset again"});
}

// SSD's AnnotatedDatum starts with a whole Datum, where a Datum starts with a number.
[[noreturn]] void refuse_other_record(std::string_view value) {
  if (value.starts_with('\x0a')) {
    throw Error(
        {.code = Code::record_invalid,
         .message = "the record is not a Caffe Datum, but wraps one, as SSD's AnnotatedDatum does",
         .help = "a Data layer reads plain Datums: make a dataset of them with mini_data"});
  }
  throw Error({.code = Code::record_invalid,
               .message = "the record is not a Caffe Datum",
               .help = value.empty() ? "remove the record, or make the dataset again"
                                     : advice_for_foreign_file(
                                           value, "remove the record, or make the dataset again")});
}

class DatumReader : public PartReader {
 public:
  DatumReader(const std::string& path, Colour colour)
      : path_(path), database_(open_database(path)), colour_(colour) {
    provenance = Provenance::read(path);
  }

  std::string name() const override { return path_; }
  int64_t size() const override { return database_->size(); }
  std::string key(int64_t i) const override { return database_->key(i); }

  Image read_part(int64_t i, const Wanted& wanted) const override {
    const pb::Datum& datum = parsed(i);
    Image image = datum.encoded() ? decode(i, datum.data(), colour_, wanted) : raw_image(datum);
    image.label = label_in(datum);
    return image;
  }

  std::optional<float> label(int64_t i) const override { return label_in(parsed(i)); }

 private:
  std::optional<float> label_in(const pb::Datum& datum) const {
    return datum.has_label() ? std::optional(narrowed(datum.label(), path_)) : std::nullopt;
  }

  const pb::Datum& parsed(int64_t i) const {
    thread_local pb::Datum datum;  // keeps its buffers from record to record
    thread_local std::string storage;
    const std::string_view value = database_->value(i, storage);
    if (value.size() > INT32_MAX ||
        !datum.ParseFromArray(value.data(), static_cast<int>(value.size()))) {
      refuse_other_record(value);
    }
    if (!datum.has_data() && datum.float_data().empty() && !datum.unknown_fields().empty())
      refuse_other_record(value);
    return datum;
  }

  Image raw_image(const pb::Datum& datum) const {
    Image image{.channels = datum.channels(),
                .height = datum.height(),
                .width = datum.width(),
                .floats = datum.data().empty()};
    image.pixels =
        image.floats ? static_cast<const void*>(datum.float_data().data()) : datum.data().data();
    const int64_t held = image.floats ? datum.float_data_size() : std::ssize(datum.data());
    if (std::min({image.channels, image.height, image.width}) < 1 ||
        image.shape().count() != held) {
      refuse(cat("the record claims the shape ", image.shape(), " and holds ",
                 counted(held, "value")));
    }
    if (colour_ != Colour::as_stored && image.channels != (colour_ == Colour::grey ? 1 : 3)) {
      throw Error({.code = Code::record_invalid,
                   .message = cat("the record is raw, with ", counted(image.channels, "channel"),
                                  ", and only encoded images can be converted"),
                   .help = "remove force_color or force_gray"});
    }
    return image;
  }

  std::string path_;
  std::unique_ptr<Database> database_;
  Colour colour_;
};

}  // namespace

std::unique_ptr<ImageReader> read_datums(const std::string& database, Colour colour) {
  return std::make_unique<DatumReader>(database, colour);
}

std::string labels_beside(std::string database) {
  while (database.ends_with('/')) database.pop_back();
  if (!database.ends_with("_lmdb")) return "";
  database.insert(database.size() - 4, "labels_");
  std::error_code ignored;
  return std::filesystem::exists(database, ignored) ? database : "";
}

std::string to_datum(const Image& image) {
  MINI_CHECK(!image.interleaved);
  pb::Datum datum;
  datum.set_channels(static_cast<int32_t>(image.channels));
  datum.set_height(static_cast<int32_t>(image.height));
  datum.set_width(static_cast<int32_t>(image.width));
  if (image.label) datum.set_label(static_cast<int32_t>(*image.label));
  const int64_t count = image.shape().count();
  if (image.floats) {
    const auto* values = static_cast<const float*>(image.pixels);
    datum.mutable_float_data()->Add(values, values + count);
  } else {
    datum.set_data(static_cast<const char*>(image.pixels), count);
  }
  return datum.SerializeAsString();
}

std::string to_encoded_datum(std::string file, std::optional<float> label) {
  pb::Datum datum;
  datum.set_data(std::move(file));
  if (label) datum.set_label(static_cast<int32_t>(*label));
  datum.set_encoded(true);
  return datum.SerializeAsString();
}

}  // namespace mini
