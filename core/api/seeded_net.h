// A net on seeded random inputs and weights: what layers are checked with.
#pragma once

#include "core/model/model.h"

namespace mini {

// The prototxt of a net that feeds one layer, "it", with bottoms x0, x1... and tops y0, y1...
std::string net_around(const std::string& layer, const std::vector<Shape>& bottoms, int tops = 1);

// For the Input layers: random values that meet their readers' contracts.
Arrays seeded_inputs(const Net& net);

class SeededNet {
 public:
  // The TRAIN phase, with every gradient, starting from a random gradient of each output.
  SeededNet(const std::string& prototxt, const Settings& settings);

  // The same batch each time, from the arrays below.
  Arrays run();
  void load();  // makes that batch the runner's next

  // What the gradients that run() gives are the gradients of.
  double objective(const Arrays& results) const;

  Model model;
  Arrays inputs;
  Arrays weights;    // by LAYER.K
  Arrays gradients;  // of the outputs

 private:
  std::map<std::string, int> param_ids_;
};

// |a - b| / max(|a|, |b|); infinite if either holds NaN.
double relative_difference(const Array& a, const Array& b);

}  // namespace mini
