// A data layer's transform_param.
#pragma once

#include "core/config/layer_spec.h"
#include "core/data/augmentation.h"
#include "core/data/crop.h"
#include "core/tensor/array.h"

namespace mini {

struct Transform {
  float scale = 1;
  Crop crop;
  bool mirror = false;
  Colour colour = Colour::as_stored;
  std::string mean_file;
  std::shared_ptr<const Array> mean_image;  // that file's, if it need not be read
  std::vector<float> mean_values;
  Location mean_line;
  std::vector<float> deviations;
  bool rgb = false;  // colour images that are stored as BGR are reordered
  Augmentation augmentation;

  // The block of a layer that reads images, which may hold scale, crop_size, mirror and mean_file
  // too. Null for any other layer.
  static std::optional<Options> own_options(const LayerSpec& layer);

  static bool is_given(const LayerSpec& layer);
  static Transform from(const LayerSpec& layer);

  Transform for_testing() const;
  std::shared_ptr<const Array> read_mean_image() const;  // [C, H, W], if the file is a mean
  bool has_mean() const { return !mean_file.empty() || !mean_values.empty(); }

  // For uncropped images of this shape: [C, H, W] from a file, else [C, 1, 1].
  Array mean_for(const Shape& image) const;
  std::vector<float> gains_for(int64_t channels) const;  // the scale over each deviation
};

}  // namespace mini
