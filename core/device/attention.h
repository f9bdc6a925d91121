// Attention, or its gradients, as a device's library is asked for it.
#pragma once

#include <array>

#include "core/tensor/tensor.h"

namespace mini {

struct Attending {
  // Heads that lie side by side in a tensor [samples, tokens, width], from a column on.
  struct Part {
    Tensor tensor;
    int64_t first = 0;
  };

  int64_t heads = 1;
  int64_t groups = 1;  // heads of keys and values
  int64_t size = 1;
  float scale = 1;
  bool causal = false;
  float dropout = 0;

  std::array<Part, 4> values;     // q, k, v and the result
  std::array<Part, 4> gradients;  // if given, the first three are computed, and not the result
  Tensor totals;                  // f32, one for each head of each query: from forward for backward
  Tensor bias;                    // [samples, keys], if given: added to the scores
  Tensor seed;                    // two int64_t, for dropout
};

}  // namespace mini
