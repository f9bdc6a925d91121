// What debug mode's ops write and look for.
#pragma once

#include <vector>

#include "core/base/portable.h"

namespace mini {

// In every 16 bits of an output before its step runs. As f32 and as bf16 it is a signalling NaN,
// which no arithmetic produces. As fp16 it is a NaN that none produces either.
inline constexpr uint16_t kPoison = 0xffa5;
inline constexpr uint8_t kRedZoneByte = 0xd7;

// What one pass over a buffer found. Positions are in Caffe's order.
struct Findings {
  static constexpr uint64_t kNone = UINT64_MAX;

  uint64_t hash = 0;
  uint64_t damage = kNone;  // a byte of the two red zones, as if they were one
  uint64_t poison = kNone;
  uint64_t nan = kNone;
  uint64_t infinity = kNone;  // twice the position, plus 1 if it is negative

  MINI_KERNEL friend Findings operator+(const Findings& a, const Findings& b) {
    return {a.hash + b.hash, lesser(a.damage, b.damage), lesser(a.poison, b.poison),
            lesser(a.nan, b.nan), lesser(a.infinity, b.infinity)};
  }
};

// The constants of the op "probe", which adds each bottom's findings to the Findings in its top.
struct Probing {
  struct Scope {
    int64_t red_zone = 0;
    bool contents = true;
  };

  std::vector<Scope> scopes;   // one for each bottom
  int64_t* reached = nullptr;  // in host memory, where it outlives the context; is set to `stamp`
  int64_t stamp = 0;
};

}  // namespace mini
