// What SoftmaxWithLoss shares with its form in chunks.
#pragma once

#include "layers/loss/targets.h"

namespace mini {

struct Shares {
  View32<const float, 1> weights;
  bool weighted;
  float kept, spread;  // of a target, and for each class

  MINI_KERNEL void report_to(uint64_t* slot) { weights.report_to(slot); }
  MINI_KERNEL float weight(int c) const { return weighted ? weights(c) : 1; }
};

// Caffe floors the probability at FLT_MIN. The comparison lets NaN through.
MINI_KERNEL float cost_of(float score, const Exponentials& all) {
  constexpr float kMostLoss = 87.336544F;
  const float cost = logf(all.sum) - (score - all.max);
  return cost > kMostLoss ? kMostLoss : cost;
}

// Node::in_chunks.
struct WholeLabels {
  TargetsPort targets;
  Normalizer normalizer;
  std::vector<float> weights;
};

}  // namespace mini
