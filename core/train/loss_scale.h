// In fp16 the loss is multiplied by a power of two, so that small gradients do not vanish.
#pragma once

#include <cstdint>

namespace mini {

// It halves when a gradient overflows, and that iteration is then done again. It doubles when none
// has for a while.
struct LossScale {
  static constexpr float kMost = 0x1p24F;
  static constexpr int64_t kPatience = 500;  // iterations

  float value = 0x1p12F;
  int64_t since = 0;  // the iteration at which it was set

  bool may_grow(int64_t iteration) const { return value < kMost && iteration - since >= kPatience; }
};

}  // namespace mini
