#include "tools/convert/mean.h"

#include <fmt/format.h>

#include <numeric>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/formats/blob_file.h"
#include "tools/convert/converters.h"
#include "tools/convert/in_order.h"
#include "tools/convert/progress.h"

namespace mini {

void Mean::add(const Planes& record) {
  if (records_ == 0) {
    shape_ = record.shape;
    sums_.resize(shape_.count());
    channel_sums_.resize(shape_[0]);
  }
  if (record.shape[0] != shape_[0]) {
    throw Error({.code = Code::record_invalid,
                 .message = cat("the record has ", counted(record.shape[0], "channel"),
                                ", and the first has ", shape_[0]),
                 .help = "give every record the same channels",
                 .expected_shape = shape_.dims(),
                 .actual_shape = record.shape.dims()});
  }
  if (record.shape != shape_) sums_ = std::vector<double>();
  const int64_t area = record.shape.count(1);
  const auto add_values = [&](const auto* values, auto zero) {
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i] += values[i];
    for (double& sum : channel_sums_) {
      sum += static_cast<double>(std::accumulate(values, values + area, zero));
      values += area;
    }
  };
  record.bytes.empty() ? add_values(record.floats.data(), 0.0)
                       : add_values(record.bytes.data(), int64_t{0});
  ++records_;
  pixels_ += area;
}

Array Mean::image() const {
  Array mean = Array::zeros(shape_);
  for (size_t i = 0; i < sums_.size(); ++i)
    mean.values[i] = static_cast<float>(sums_[i] / static_cast<double>(records_));
  return mean;
}

std::string Mean::as_option() const {
  constexpr size_t kMostShown = 16;
  if (channel_sums_.size() > kMostShown) return cat("not shown for ", shape_[0], " channels");
  std::vector<std::string> means;
  for (const double sum : channel_sums_)
    means.push_back(fmt::format("{:.5g}", sum / static_cast<double>(pixels_)));
  return cat("mean_value: [", join(means), ']');
}

Summary compute_mean(const std::string& dataset, const std::string& file) {
  const std::unique_ptr<ImageReader> reader = read_datums(dataset, Colour::as_stored);
  if (!file.empty()) require_writable_place(file);
  RecordCounter progress("Reading", reader->size());
  Mean mean;
  in_order(
      reader->size(), [&](int64_t i) { return Planes::of(reader->read(i)); },
      [&](int64_t i, const auto& get) {
        progress.show(i);
        try {
          mean.add(get());
          if (file.empty() || mean.has_image()) return;
          throw Error(
              {.code = Code::record_invalid,
               .message = "the record has another size than the first, so there is no mean image",
               .help = "name no file, and use the mean_value that is printed"});
        } catch (Error& error) {
          error.source = dataset;
          error.record = reader->key(i);
          throw;
        }
      });
  Summary lines = {"Mean of each channel: " + mean.as_option()};
  if (file.empty()) return lines;
  write_mean_file(file, mean.image());
  lines.push_back(cat(file, ": the mean of ", counted(reader->size(), "record")));
  return lines;
}

}  // namespace mini
