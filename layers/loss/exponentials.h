// The softmax that several layers take. Probabilities are not kept: each position's maximum and sum
// of exponentials give them again.
#pragma once

#include <cfloat>

#include "layers/loss/classes.h"

namespace mini {

// The sum of exp(x - max) over some scores. Two combine in one pass, without overflow.
struct Exponentials {
  float max = -FLT_MAX;  // not -inf, which a masked score would turn into NaN
  float sum = 0;

  MINI_KERNEL friend Exponentials operator+(const Exponentials& a, const Exponentials& b) {
    const float less = expf(-fabsf(a.max - b.max));
    return a.max < b.max ? Exponentials{b.max, b.sum + a.sum * less}
                         : Exponentials{a.max, a.sum + b.sum * less};
  }
};

struct SumExponentials {
  View<const float, 3> x;
  View<float, 2> kept;

  MINI_KERNEL Exponentials operator()(int64_t position, int64_t c) const {
    const float score = at_position(x, position, c);
    return score == -INFINITY ? Exponentials{} : Exponentials{score, 1};
  }
  MINI_KERNEL void finish(int64_t position, const Exponentials& total) const {
    kept(position, 0) = total.max;
    kept(position, 1) = total.sum;
  }
};

MINI_KERNEL float probability(const View<const float, 2>& kept, int64_t position, float score) {
  return expf(score - kept(position, 0)) / kept(position, 1);
}

struct Probabilities {
  View<const float, 3> x;
  View<const float, 2> kept;
  View<float, 3> y;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    y(n, c, i) = probability(kept, n * x.dim(2) + i, x(n, c, i));
  }
};

}  // namespace mini
