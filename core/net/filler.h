// Caffe's fillers, each a pure function of a random stream and an element's position.
#pragma once

#include "core/base/random.h"
#include "core/config/options.h"
#include "core/tensor/shape.h"

namespace mini {

struct Filler {
  enum class Kind : uint8_t { constant, uniform, gaussian, positive_unitball, bilinear, integers };

  Kind kind = Kind::constant;
  float base = 0;      // the constant, the least value or the mean
  float spread = 0;    // the width or the standard deviation
  float density = 1;   // the share of values that are kept
  int64_t span = 1;    // the length of a row that sums to 1, or the side of a bilinear kernel
  bool unset = false;  // the prototxt has none, and so these zeros are nobody's choice

  static Filler constant(float value) { return {.base = value}; }
  static Filler from(const Options& options, const Shape& shape);

  // For positive_unitball the caller still divides each row by its sum.
  MINI_KERNEL float operator()(Random random, int64_t i) const {
    switch (kind) {
      case Kind::constant: return base;
      case Kind::uniform: return base + spread * random.uniform(i);
      case Kind::integers:
        return base + static_cast<float>(random.below(i, static_cast<int64_t>(spread)));
      case Kind::positive_unitball: return 1 - random.uniform(i);
      case Kind::bilinear: return tent(i % span) * tent(i / span % span);
      case Kind::gaussian: break;
    }
    const bool kept = density >= 1 || random.fork(-1).uniform(i) < density;
    return kept ? base + spread * random.normal(i) : 0;
  }

  std::vector<float> values(Random random, int64_t count) const;

 private:
  MINI_KERNEL float tent(int64_t x) const {
    const auto factor = static_cast<float>(ceil_div(span, 2));
    return 1 - fabsf(static_cast<float>(x) - static_cast<float>(span - 1) / 2) / factor;
  }
};

}  // namespace mini
