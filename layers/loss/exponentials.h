// The softmax that several layers take. Probabilities are not kept: each position's maximum and sum
// of exponentials give them again.
#pragma once

#include <cfloat>

#include "core/base/exponential.h"
#include "layers/loss/classes.h"

namespace mini {

// The exponential of a number that is not positive. The hardware's own is then within 1e-6 of the
// row's sum.
MINI_KERNEL float share_of(float below_max) {
#ifdef __CUDA_ARCH__
  float share = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(below_max * 1.44269504F));
  return share;
#else
  return exponential(below_max);
#endif
}

// The sum of exp(x - max) over some scores. Two combine in one pass, without overflow.
struct Exponentials {
  float max = -FLT_MAX;  // not -inf, which a masked score would turn into NaN
  float sum = 0;

  MINI_KERNEL friend Exponentials operator+(const Exponentials& a, const Exponentials& b) {
    const float less = share_of(-fabsf(a.max - b.max));
    return a.max < b.max ? Exponentials{b.max, b.sum + a.sum * less}
                         : Exponentials{a.max, a.sum + b.sum * less};
  }
};

MINI_KERNEL Exponentials exponentials_of(const View<const Real, 1>& x, const ClassAxis& axis,
                                         int64_t position, int64_t group) {
  Exponentials total;
  const auto add = [&](int /*c*/, float score) { total = total + Exponentials{score, 1}; };
  const auto add_pack = [&](int /*first*/, unsigned lanes, Pack<ClassAxis::kPack> scores) {
    float max = total.max;
    MINI_UNROLL
    for (int k = 0; k < ClassAxis::kPack; ++k) {
      scores[k] = (lanes >> k & 1) != 0 ? scores[k] : -INFINITY;
      max = fmaxf(max, scores[k]);
    }
    total = {max, total.sum * share_of(total.max - max)};
    MINI_UNROLL
    for (int k = 0; k < ClassAxis::kPack; ++k) total.sum += share_of(scores[k] - max);
  };
  axis.each_pack(position, group, add, add_pack, x);
  return total;
}

struct SumExponentials {
  View<const Real, 1> x;
  View<float, 2> kept;
  ClassAxis axis;

  MINI_KERNEL Exponentials operator()(int64_t position, int64_t group) const {
    return exponentials_of(x, axis, position, group);
  }
  MINI_KERNEL void finish(int64_t position, const Exponentials& total) const {
    kept.store(Pack<2>{{total.max, total.sum}}, position, 0);
  }
};

// Turns one position's scores into probabilities.
struct Probability {
  float max, share;

  MINI_KERNEL static Probability at(const View<const float, 2>& kept, int64_t position) {
    const Pack<2> both = kept.load<2>(position, 0);
    return {both[0], 1 / both[1]};
  }
  MINI_KERNEL float operator()(float score) const { return share_of(score - max) * share; }
};

// These are a top, so even the smallest keep their precision.
struct Probabilities {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View<float, 1> y;
  ClassAxis axis;

  MINI_KERNEL void operator()(int64_t run) const { axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack = x.load<N>(first);
    axis.walk<N>(
        first, [&](int64_t position) { return Probability::at(kept, position); },
        [&](int k, int /*c*/, Probability probability) {
          pack[k] = exponential(pack[k] - probability.max) * probability.share;
        });
    y.store(pack, first);
  }
};

inline int softmax_axis(Setup& s, const Port& scores) {
  const Options o = s.options("softmax_param");
  o.hint("engine");
  return scores.axis(o, "axis");
}

// Probabilities are f32, and lie as the scores do.
inline Port declare_probabilities(Setup& s, int top, const ClassAxis& axis) {
  return s.top(top, s.bottom(0).shape()).any_layout().seen_as(axis.shape());
}

}  // namespace mini
