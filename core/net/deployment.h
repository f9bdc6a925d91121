// What a layer is given when its net is rewritten for deployment.
#pragma once

#include <functional>

#include "core/config/options.h"
#include "core/tensor/array.h"

namespace mini {

// A layer that can be edited, with its weights.
struct LayerDraft {
  std::string name;
  std::string type;
  std::vector<std::string> bottoms;
  std::vector<std::string> tops;
  Options options = Options::layer();  // its blocks: options.set("scale_param.axis", 0)
  std::vector<Array> weights;
};

struct Rewrite {
  std::vector<LayerDraft> layers;  // at first the layer itself, and then what stands in its place
  std::function<std::string(const std::string& stem)> unused_name;  // for a layer or a blob
  std::string warning;  // what the export's user should know of this layer
};

// y = gain * x + shift, with a value of each for every index of axis 1.
struct Affine {
  std::vector<double> gain, shift;
};

// Which output channel each of a layer's weights serves.
struct WeightChannels {
  int64_t run = 1;    // weights in a row that serve one channel
  int64_t cycle = 1;  // channels that such runs go through before they start again
  int64_t group = 0;  // weights before the next `cycle` channels begin; 0 for no groups
};

// Applies the map to a layer's weights and to its bias, which is added if there is none.
void fold_into(std::vector<Array>& weights, const WeightChannels& channels, const Affine& affine);

}  // namespace mini
