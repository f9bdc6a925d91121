#include "core/net/deployment.h"

namespace mini {

void fold_into(std::vector<Array>& weights, const WeightChannels& channels, const Affine& affine) {
  std::vector<float>& w = weights[0].values;
  for (int64_t i = 0; i < std::ssize(w); ++i) {
    const int64_t first = channels.group > 0 ? i / channels.group * channels.cycle : 0;
    w[i] = static_cast<float>(w[i] * affine.gain[first + i / channels.run % channels.cycle]);
  }
  if (weights.size() == 1) weights.push_back(Array::zeros({std::ssize(affine.gain)}));
  std::vector<float>& bias = weights[1].values;
  for (size_t c = 0; c < bias.size(); ++c)
    bias[c] = static_cast<float>(bias[c] * affine.gain[c] + affine.shift[c]);
}

}  // namespace mini
