// A data layer's transform_param.
#pragma once

#include "core/data/crop.h"
#include "core/graph/layer_spec.h"
#include "core/tensor/array.h"

namespace mini {

struct Transform {
  float scale = 1;
  Crop crop;
  bool mirror = false;
  Colour colour = Colour::as_stored;
  std::string mean_file;
  std::vector<float> mean_values;
  Location mean_line;

  // In a V1 layer, `own` (its data_param) may hold scale, crop_size, mirror and mean_file.
  static Transform from(const LayerSpec& layer, const Options& own);

  // For uncropped images of this shape: [C, H, W] from a file, else [C, 1, 1].
  Array mean_for(const Shape& image) const;
};

}  // namespace mini
