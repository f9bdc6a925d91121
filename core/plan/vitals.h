// What the op "vitals" is told, and what it finds in a sample of a and b.
#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace mini {

// A value at or beyond these is saturated, and so is a zero if there are none.
struct Edges {
  float low = -INFINITY;
  float high = INFINITY;
};

struct Sums {
  double count = 0;
  double sum = 0;  // of a
  double squares = 0;
  double squared_gaps = 0;  // between a and b
  double saturated = 0;

  MINI_KERNEL friend Sums operator+(const Sums& x, const Sums& y) {
    return {x.count + y.count, x.sum + y.sum, x.squares + y.squares,
            x.squared_gaps + y.squared_gaps, x.saturated + y.saturated};
  }
};

}  // namespace mini
