#include "core/data/transform.h"

#include "core/base/text.h"
#include "core/data/blob_file.h"

namespace mini {

Transform Transform::from(const LayerSpec& layer, const Options& own) {
  const Options o = layer.options.child("transform_param");
  const auto holder = [&](std::string_view field) {
    return layer.legacy && own.has(field) ? own : o;
  };
  Transform t{.scale = holder("scale").real("scale"),
              .crop = holder("crop_size").integer("crop_size"),
              .mirror = holder("mirror").flag("mirror"),
              .mean_values = o.reals("mean_value"),
              .mean_line = o.where("mean_value")};
  if (o.flag("force_color") && o.flag("force_gray"))
    o.refuse("force_gray", "force_color and force_gray are both set", "keep one");
  if (o.flag("force_color")) t.colour = Colour::colour;
  if (o.flag("force_gray")) t.colour = Colour::grey;
  if (const Options with_mean = holder("mean_file"); with_mean.has("mean_file")) {
    if (!t.mean_values.empty())
      o.refuse("mean_value", "mean_file and mean_value are both set", "keep one");
    t.mean_file = with_mean.path("mean_file");
    t.mean_line = with_mean.where("mean_file");
  }
  return t;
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
  Array mean = read_blob_file(mean_file, "mean file");
  if (mean.shape.rank() == 4 && mean.shape[0] == 1) mean.shape = mean.shape.slice(1);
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
