// What debug mode's ops write and look for.
#pragma once

#include <vector>

#include "core/base/portable.h"

namespace mini {

// In every 16 bits of an output before its step runs. As f32 and as bf16 it is a signalling NaN,
// which no arithmetic produces.
inline constexpr uint16_t kPoison = 0xffa5;
inline constexpr uint8_t kRedZoneByte = 0xd7;

// The constants of the op "probe", which writes Findings for each of its bottoms.
struct Probing {
  int64_t red_zone = 0;
  std::vector<bool> zones_only;  // for each bottom; empty if all are read whole
};

// What one pass over a buffer found. Positions are in Caffe's order.
struct Findings {
  static constexpr int64_t kNone = INT64_MAX;

  uint64_t hash = 0;
  int64_t poison = kNone;  // below 0, a damaged byte of the two red zones, counted from their end
  int64_t nan = kNone;
  int64_t infinity = kNone;  // twice the position, plus 1 if it is negative

  MINI_KERNEL friend Findings operator+(const Findings& a, const Findings& b) {
    return {a.hash + b.hash, lesser(a.poison, b.poison), lesser(a.nan, b.nan),
            lesser(a.infinity, b.infinity)};
  }
};

}  // namespace mini
