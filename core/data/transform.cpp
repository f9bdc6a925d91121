#include "core/data/transform.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/blob_file.h"

namespace mini {
namespace {

float share_of(const Options& o, std::string_view field) {
  const float value = o.real(field);
  if (!(value > 0 && value <= 1)) o.refuse(field, cat(field, " is ", value), "set it in (0, 1]");
  return value;
}

Crop read_crop(const Options& o, int64_t size, Phase phase) {
  constexpr int64_t kWidestPad = 4096;
  Crop crop{.size = size, .pad = o.integer("pad"), .random = phase == Phase::train};
  if (crop.pad > kWidestPad)
    o.refuse("pad", cat("pad is ", crop.pad), cat("set it to ", kWidestPad, " or less"));
  if (crop.pad > 0) crop.pad_label = static_cast<float>(o.integer("pad_label"));
  if (crop.pad_label > UINT8_MAX)
    o.refuse("pad_label", cat("pad_label is ", crop.pad_label), "set it to 255 or less");
  if (!o.has("random_resized_crop")) return crop;
  if (size == 0)
    o.refuse("random_resized_crop", "random_resized_crop has no size to scale to", "set crop_size");
  if (crop.pad > 0) o.refuse("pad", "pad and random_resized_crop are both set", "keep one");
  const Options r = o.child("random_resized_crop");
  crop.resized = {share_of(r, "min_area"), share_of(r, "max_area"), r.real("max_ratio"),
                  share_of(r, "test_side")};
  if (crop.resized->min_area > crop.resized->max_area)
    r.refuse("min_area", "min_area is above max_area", "swap them");
  if (!(crop.resized->max_ratio >= 1))
    r.refuse("max_ratio", cat("max_ratio is ", crop.resized->max_ratio), "set it to 1 or more");
  return crop;
}

}  // namespace

std::optional<Options> Transform::own_options(const LayerSpec& layer) {
  const LayerTraits traits = layer.traits();
  if (!traits.reads_images) return std::nullopt;
  return layer.options.child(traits.dataset_block);
}

bool Transform::is_given(const LayerSpec& layer) {
  const Options own = *own_options(layer);
  return layer.options.has("transform_param") ||
         std::ranges::any_of(std::array{"scale", "crop_size", "mirror", "mean_file"},
                             [&](const char* field) { return own.has(field); });
}

Transform Transform::for_testing() const {
  Transform test = *this;
  test.crop.random = test.mirror = false;
  test.augmentation = {};
  return test;
}

Transform Transform::from(const LayerSpec& layer) {
  const Options o = layer.options.child("transform_param");
  const Options own = *own_options(layer);
  const auto holder = [&](std::string_view field) -> const Options& {
    if (!own.has(field)) return o;
    if (layer.legacy) return own;
    if (o.has(field))
      own.refuse(field, cat(field, " is given twice"), "keep the one in transform_param");
    warn_once({Code::differs_from_caffe,
               cat(own.where(field).str(), ": ", field,
                   " is applied, where Caffe would ignore it: move it into transform_param")});
    return own;
  };
  Transform t{.scale = holder("scale").real("scale"),
              .crop = read_crop(o, holder("crop_size").integer("crop_size"), layer.phase),
              .mirror = holder("mirror").flag("mirror"),
              .mean_values = o.reals("mean_value"),
              .mean_line = o.where("mean_value"),
              .deviations = o.reals("std_value"),
              .rgb = o.flag("rgb"),
              .augmentation = Augmentation::from(o)};
  if (layer.phase == Phase::test) t.augmentation = {};
  for (const float deviation : t.deviations) {
    if (!(deviation > 0 && is_finite(t.scale / deviation) && is_finite(deviation)))
      o.refuse("std_value", cat("a std_value is ", deviation),
               "set it above 0, in the units of the pixels");
  }
  if (o.flag("force_color") && o.flag("force_gray"))
    o.refuse("force_gray", "force_color and force_gray are both set", "keep one");
  if (o.flag("force_color")) t.colour = Colour::colour;
  if (o.flag("force_gray")) t.colour = Colour::grey;
  if (const Options& with_mean = holder("mean_file"); with_mean.has("mean_file")) {
    if (!t.mean_values.empty())
      o.refuse("mean_value", "mean_file and mean_value are both set", "keep one");
    if (t.rgb)
      o.refuse("rgb", "rgb and mean_file are both set", "give a mean_value for each of R, G and B");
    t.mean_file = with_mean.path("mean_file");
    t.mean_line = with_mean.where("mean_file");
  }
  return t;
}

std::shared_ptr<const Array> Transform::read_mean_image() const {
  auto mean = std::make_shared<Array>(read_blob_file(mean_file, "mean file"));
  if (mean->shape.rank() == 4 && mean->shape[0] == 1) mean->shape = mean->shape.slice(1);
  return mean;
}

std::vector<float> Transform::gains_for(int64_t channels) const {
  if (deviations.size() > 1 && std::ssize(deviations) != channels) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("std_value is given ", deviations.size(),
                                " times, and the images have ", counted(channels, "channel")),
                 .help = "give it once, or once for each channel"});
  }
  std::vector<float> gains(channels, scale);
  for (int64_t c = 0; !deviations.empty() && c < channels; ++c)
    gains[c] /= deviations[c % deviations.size()];
  return gains;
}

Array Transform::mean_for(const Shape& image) const {
  if (mean_file.empty()) {
    Array mean{{image[0], 1, 1}, mean_values};
    if (mean_values.size() <= 1)
      mean.values.resize(image[0], mean_values.empty() ? 0 : mean_values[0]);
    if (std::ssize(mean.values) == image[0]) return mean;
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("mean_value is given ", mean_values.size(),
                                " times, and the images have ", counted(image[0], "channel")),
                 .help = "give it once, or once for each channel",
                 .where = mean_line});
  }
  Array mean = *(mean_image ? mean_image : read_mean_image());
  if (mean.shape == image) return mean;
  throw Error({.code = Code::shape_mismatch,
               .message = cat("the mean in ", mean_file, " has the shape ", mean.shape,
                              ", and the images ", image, " before cropping"),
               .help = "compute the mean over these images, or use mean_value",
               .where = mean_line,
               .expected_shape = image.dims(),
               .actual_shape = mean.shape.dims()});
}

}  // namespace mini
