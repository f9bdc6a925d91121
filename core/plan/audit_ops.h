// What the audit's ops are told, and what they give.
#pragma once

#include <cstdint>

#include "core/base/portable.h"
#include "core/base/random.h"

namespace mini::audit {

inline constexpr int64_t kNoOffset = INT64_MAX;

struct Tolerance {
  float relative = 0;
  float absolute = 0;

  MINI_KERNEL static bool same(float a, float b) { return a == b || (is_nan(a) && is_nan(b)); }
  MINI_KERNEL bool holds(float a, float b) const {
    return same(a, b) || (is_finite(b) && fabsf(a - b) <= absolute + relative * fabsf(b));
  }
};

// What the op "compare" finds in a against b, given a Tolerance.
struct Comparison {
  int64_t first_unequal = kNoOffset;
  int64_t first_beyond = kNoOffset;
  int64_t beyond = 0;
  int64_t beyond_nonzero = 0;  // where b is not 0
  int64_t nans = 0;            // in a
  uint64_t hash = 0;           // of a
  double squared_gap = 0;      // these two where both are finite
  double squared_size = 0;     // of b

  MINI_KERNEL friend Comparison operator+(const Comparison& x, const Comparison& y) {
    return {lesser(x.first_unequal, y.first_unequal),
            lesser(x.first_beyond, y.first_beyond),
            x.beyond + y.beyond,
            x.beyond_nonzero + y.beyond_nonzero,
            x.nans + y.nans,
            x.hash + y.hash,
            x.squared_gap + y.squared_gap,
            x.squared_size + y.squared_size};
  }
};

// The op "first_change" gives the first byte in this range at which two buffers differ.
struct ByteRange {
  int64_t first = 0;
  int64_t end = 0;
};

// The op "dots" gives one of these for each of kDotBuckets interleaved parts of a and b.
struct Dot {
  double sum = 0;      // of a b
  double squares = 0;  // of a b
  double a_squares = 0;

  MINI_KERNEL friend Dot operator+(const Dot& x, const Dot& y) {
    return {x.sum + y.sum, x.squares + y.squares, x.a_squares + y.a_squares};
  }
};
inline constexpr int64_t kDotBuckets = 32;

// The op "nudge" changes each element by a random share of itself, between step / 2 and step. So it
// suits values of any size, and keeps their signs.
struct Nudge {
  enum class Sign : uint8_t { as_step, random, uphill };  // uphill goes by a second bottom

  Random random;
  float step = 0;
  Sign sign = Sign::as_step;
  float in_place_of_zero = 0;
  bool keeps_integers = false;  // which may be indices
  int64_t first = 0;
  int64_t end = kNoOffset;

  MINI_KERNEL float share(int64_t i) const { return 0.5F + fabsf(random.uniform(i) - 0.5F); }
};

}  // namespace mini::audit
