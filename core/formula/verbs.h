// All that a formula can say.
#pragma once

#include <compare>
#include <cstdint>

#include "core/base/portable.h"
#include "core/tensor/format.h"

// Each is a function of up to three floats. The CPU compiles this text, and the GPU's kernels are
// written from it, so each device defines maximum(), minimum(), exponential(), logarithm() and
// reciprocal().
#define MINI_ELEMENTWISE_VERBS(X)                                                    \
  X(less, a < b ? 1.0F : 0.0F)                                                       \
  X(at_most, a <= b ? 1.0F : 0.0F)                                                   \
  X(both, (a != 0) & (b != 0) ? 1.0F : 0.0F)                                         \
  X(spread, a)                                                                       \
  X(add, a + b)                                                                      \
  X(subtract, a - b)                                                                 \
  X(multiply, (a) * (b))                                                             \
  X(divide, a / b)                                                                   \
  X(choose, a != 0 ? b : c)                                                          \
  X(larger, maximum(a, b))                                                           \
  X(smaller, minimum(a, b))                                                          \
  X(abs, fabsf(a))                                                                   \
  X(sqrt, sqrtf(a))                                                                  \
  X(pow, powf(a, b))                                                                 \
  X(exp, exponential(a))                                                             \
  X(expm1, expm1f(a))                                                                \
  X(log, logarithm(a))                                                               \
  X(log1p, log1pf(a))                                                                \
  X(erf, erff(a))                                                                    \
  X(tanh, tanhf(a))                                                                  \
  X(gelu, (a)*reciprocal(1 + exponential(-a * (1.5957691F + 0.071354816F * a * a)))) \
  X(sigmoid, reciprocal(1 + exponential(-a)))

namespace mini {

enum class Verb : uint8_t {
#define MINI_NAME(name, text) name,
  MINI_ELEMENTWISE_VERBS(MINI_NAME)
#undef MINI_NAME
      round,  // to a type
  constant,
  uniform,

  // Over each window of operand 0, channel by channel.
  pool,     // the sum
  weigh,    // the sum of products with operand 1, which has a weight for each channel and tap
  largest,  // the maximum
  winner,   // the tap that holds it
  route,    // the sum of those whose winner, in operand 1, is this element

  // Sums over the rows come in parts, which total and variance add up.
  sum,
  squares,
  tap_sums,  // of operand 1 times each tap of operand 0
  total,
  variance,
  row_sum,  // over the channels

  // What no kernel computes on the way.
  view,  // another shape, or some of the channels
  join,  // along the channels
  pad,   // with channels of zeros
  call,
  input,
  output,
  step,  // of the plan, which is no formula
};

inline bool is_test(Verb verb) { return verb <= Verb::both; }
inline bool is_elementwise(Verb verb) { return verb <= Verb::uniform; }
inline bool is_window(Verb verb) { return verb >= Verb::pool && verb <= Verb::route; }
inline bool is_partial(Verb verb) { return verb >= Verb::sum && verb <= Verb::tap_sums; }
inline bool is_total(Verb verb) { return verb == Verb::total || verb == Verb::variance; }

// Windows that slide over images. Transposed, each pixel gathers from the windows that cover it.
struct Sliding {
  struct Axis {
    int from = 1;  // the operand's size
    int to = 1;    // the result's
    int kernel = 1;
    int stride = 1;
    int pad = 0;

    auto operator<=>(const Axis&) const = default;
  };

  Axis v, h;
  bool transposed = false;
  Type type = Type::f32;  // to which the operands are rounded

  int taps() const { return v.kernel * h.kernel; }
  int middle_tap() const { return v.pad * h.kernel + h.pad; }  // wins where all are -inf

  Sliding transpose() const {
    return {{v.to, v.from, v.kernel, v.stride, v.pad},
            {h.to, h.from, h.kernel, h.stride, h.pad},
            !transposed,
            type};
  }

  // Whether kernels can take it: they hold a tile of its windows at once, and unroll its taps.
  bool is_small() const {
    return v.kernel <= 7 && h.kernel <= 7 && v.stride <= 3 && h.stride <= 3 && v.pad < v.kernel &&
           h.pad < h.kernel && int64_t{v.from} * h.from < (1 << 30);
  }

  auto operator<=>(const Sliding&) const = default;
};

}  // namespace mini
