// NumPy arrays whose first axis counts the records.
#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/limits.h"
#include "core/base/mapped_file.h"
#include "core/base/text.h"
#include "core/formats/npy.h"
#include "tools/convert/dataset.h"

namespace mini {
namespace {

class Rows {
 public:
  Rows(std::string path, const std::string& layout)
      : path_(std::move(path)), file_(path_, "array"), view_(file_.bytes(), path_) {
    const Shape& all = view_.shape();
    if (all.rank() < 1 || all.rank() > 4 || all.count() == 0)
      refuse(Code::shape_mismatch,
             "give 1 to 4 axes, none empty, of which the first counts the records");
    if (all.count(1) > kMostRecordValues)
      refuse(Code::size_overflow,
             "a record holds at most 2^27 values: check the order of the axes");
    if (all.rank() < 4) {
      shape_ = all.rank() == 3 ? all.with(0, 1) : Shape{all.count(1), 1, 1};
      return;
    }
    const auto may_be_channels = [&](int axis) { return all[axis] <= 4; };
    if (layout.empty() && may_be_channels(1) == may_be_channels(3) && all.count(2) > 1)
      refuse(Code::usage, "say where its channels are, with --layout nchw or nhwc");
    channels_last_ = layout.empty() ? !may_be_channels(1) && all.count(2) > 1 : layout == "nhwc";
    shape_ = channels_last_ ? Shape{all[3], all[1], all[2]} : all.slice(1);
  }

  int64_t size() const { return view_.shape()[0]; }
  const Shape& shape() const { return shape_; }
  const NpyView& view() const { return view_; }

  // Null unless all are whole numbers that a record can hold.
  std::optional<std::pair<double, double>> range_of_whole_numbers() const {
    std::pair<double, double> range(INFINITY, -INFINITY);
    for (int64_t i = 0, count = view_.shape().count(); i < count; ++i) {
      const double value = view_.exactly(i);
      if (!is_class_number(value)) return std::nullopt;
      range = {std::min(range.first, value), std::max(range.second, value)};
    }
    return range;
  }

  Planes read(int64_t row) const {
    Planes planes{.shape = shape_};
    const int64_t count = shape_.count();
    const int64_t channels = shape_[0];
    const int64_t area = count / channels;
    const bool bytes = view_.holds_bytes();
    for (int64_t i = 0; i < count; ++i) {
      const float value =
          view_[row * count + (channels_last_ ? i % area * channels + i / area : i)];
      if (!std::isfinite(value)) {
        throw Error({.code = Code::non_finite,
                     .message = cat("row ", row, " of ", path_, " holds ", exact(value)),
                     .help = "replace it with a number that fits a float",
                     .where = {path_}});
      }
      bytes ? planes.bytes.push_back(static_cast<uint8_t>(value)) : planes.floats.push_back(value);
    }
    return planes;
  }

  [[noreturn]] void refuse(Code code, const std::string& help) const {
    throw Error({.code = code,
                 .message = cat("the array ", path_, " has the shape ", view_.shape()),
                 .help = help,
                 .where = {path_},
                 .actual_shape = view_.shape().dims()});
  }

 private:
  std::string path_;
  MappedFile file_;
  NpyView view_;
  Shape shape_;
  bool channels_last_ = false;
};

// Classes count from 0, with -1 for none, and are not many more than their records. Prices are not.
bool are_classes(const Rows& labels, const DataOrigin& from, Summary& notes) {
  if (from.labels_are == "targets" || labels.shape()[0] != 1) return false;
  const auto range = labels.range_of_whole_numbers();
  if (from.labels_are == "classes" && !range)
    labels.refuse(Code::index_not_integer,
                  "class numbers are integers up to 2^24: leave out --labels-are");
  if (!range || !from.labels_are.empty() || !from.classes.empty()) return range.has_value();
  constexpr int64_t kUsualClasses = 1000;
  const auto most = static_cast<double>(std::max(kUsualClasses, labels.view().shape().count()));
  const bool classes = range->first >= -1 && range->second < most;
  notes.push_back(cat("The labels are whole numbers from ", static_cast<int64_t>(range->first),
                      " to ", static_cast<int64_t>(range->second), ", and are taken for ",
                      classes ? "classes" : "regression targets", "; --labels-are says otherwise"));
  return classes;
}

}  // namespace

Summary convert_npy(const DataOrigin& from, const Destination& to) {
  const Rows records(from.path, from.layout);
  if (from.bgr && records.shape()[0] != 3)
    records.refuse(Code::shape_mismatch, "--bgr needs records with 3 channels");
  std::optional<Rows> labels;
  if (!from.labels.empty()) labels.emplace(from.labels, from.layout);
  if (labels && labels->size() != records.size()) {
    labels->refuse(Code::shape_mismatch, cat("give one row of labels for each of the ",
                                             counted(records.size(), "record"), " in ", from.path));
  }
  Examples examples{
      .source = from.path, .size = records.size(), .classes = read_classes(from.classes)};
  examples.provenance.decoding.rgb = records.shape()[0] == 3 && !from.bgr;
  if (labels && are_classes(*labels, from, examples.notes)) {
    examples.masks = labels->shape()[0] == 1 && labels->shape().count() > 1;
    if (labels->shape().count() == 1) examples.label = [&](int64_t i) { return labels->view()[i]; };
  }
  if (records.shape()[0] == 3 && records.shape().count(1) > 1 && !from.bgr)
    examples.notes.push_back(
        "The channels keep their order; --bgr turns RGB into the BGR of decoded images");
  examples.name = [](int64_t i) { return "row" + std::to_string(i); };
  examples.read = [&](int64_t i) {
    Example example{records.read(i)};
    if (from.bgr) example.record.reverse_channels();
    if (labels && !examples.label) example.labels = labels->read(i);
    return example;
  };
  return write_dataset(examples, to);
}

}  // namespace mini
