// How a published model's images were prepared, from the files that come with it or from flags.
#pragma once

#include "core/data/recipe.h"

namespace mini {

struct PreprocessingFlags {
  std::vector<std::string> mean, deviation;
  std::optional<double> scale;
  bool rgb = false;
  bool bgr = false;
};

// For a model whose one input has this shape. It has no image recipe if nothing tells one.
Recipe published_recipe(const std::string& model, const std::string& input, const Shape& shape,
                        const PreprocessingFlags& flags);

}  // namespace mini
