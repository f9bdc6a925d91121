// What a layer demands of the values in a bottom. The layer declares it; the engine enforces it.
#pragma once

#include <cmath>
#include <string>

#include "core/base/portable.h"
#include "core/config/options.h"

namespace mini {

// The part of a contract that a kernel can test.
struct Domain {
  float low = -INFINITY;
  float high = INFINITY;
  bool whole = false;  // integers in [low, high); otherwise numbers in [low, high]
  bool ignores = false;
  float ignored = 0;
  int64_t row = 0;  // if above 0, no run of so many elements may be all zeros

  static Domain finite() { return {-0x1.fffffep127F, 0x1.fffffep127F}; }

  MINI_KERNEL bool holds(float x) const {
    if (ignores && x == ignored) return true;
    return whole ? x >= low && x < high && x == truncf(x) : x >= low && x <= high;
  }
};

struct Contract {
  enum class Kind { labels, indices, targets, mask, range, finite };

  Kind kind = Kind::finite;
  Domain domain = Domain::finite();
  std::shared_ptr<const Origin> origin;  // of the upper limit
  std::string ignore_option;             // where a user would name a label to ignore
  std::string help;

  // A value outside a range gives NaN, which release mode catches later and replay explains.
  bool debug_only() const { return kind == Kind::range; }

  // The code, message and help for a value that breaks this contract.
  Report broken_by(float value) const;
};

Report non_finite_report(float value);

}  // namespace mini
