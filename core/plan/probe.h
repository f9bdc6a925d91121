// What debug mode's ops write and look for.
#pragma once

#include <cstdint>
#include <vector>

namespace mini {

// In every 16 bits of an output before its step runs. As f32 and as bf16 it is a signalling NaN,
// which no arithmetic produces. As fp16 it is a NaN that none produces either.
inline constexpr uint16_t kPoison = 0xffa5;
inline constexpr uint8_t kRedZoneByte = 0xd7;

// A buffer's hash is the sum in 64 bits of each 32-bit word j times (2 j + 1) * kHashStep, which is
// taken in 32 bits. Any kernel can thus add its share, in any order.
inline constexpr uint32_t kHashStep = 0x9e3779b9;

// What one pass over a buffer found. Positions are in Caffe's order.
struct Findings {
  static constexpr uint64_t kNone = UINT64_MAX;

  uint64_t hash = 0;
  uint64_t suspect = 0;  // set by a kernel that tallies its output, if it stores what is not finite
  uint64_t damage = kNone;  // a byte of the two red zones, as if they were one
  uint64_t poison = kNone;
  uint64_t nan = kNone;
  uint64_t infinity = kNone;  // twice the position, plus 1 if it is negative
};

// The constants of the op "probe". It paints its first bottoms, which must lie apart from the
// others, and adds the findings of each other one to the Findings in its top.
struct Probing {
  // Each includes the red zones. Only `scan` takes the hash.
  enum class Act : uint8_t { paint_zones, poison, check_zones, scan_if_suspect, scan };

  struct Scope {
    int64_t red_zone = 0;
    Act act = Act::scan;

    bool paints() const { return act <= Act::poison; }
  };

  std::vector<Scope> scopes;   // one for each bottom
  int64_t* reached = nullptr;  // in host memory, where it outlives the context; is set to `stamp`
  int64_t stamp = 0;
};

}  // namespace mini
