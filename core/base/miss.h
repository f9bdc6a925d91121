// How a view says that an index was outside it, without stopping the kernel.
#pragma once

#include "core/base/portable.h"

namespace mini {

inline constexpr int kStepBits = 18;
inline constexpr uint64_t kNoFault = ~uint64_t{0};

// An access outside a view, in one word: step | argument | axis | index. Making one must be cheap
// enough to need no branch, so an index beyond kHuge wraps.
struct Miss {
  static constexpr int kArgumentBits = 8;
  static constexpr int kAxisBits = 3;
  static constexpr int kAnyAxis = (1 << kAxisBits) - 1;
  static constexpr int kOffsetBits = 64 - kStepBits - kArgumentBits - kAxisBits;
  static constexpr int64_t kHuge = int64_t{1} << (kOffsetBits - 1);

  // In a tag, and no part of a miss: the audit wants to hear of each access.
  static constexpr uint32_t kWatched = 1U << 31;

  uint64_t word = kNoFault;

  static uint32_t tag(int step, int argument) {
    return static_cast<uint32_t>(step << kArgumentBits |
                                 lesser(argument, (1 << kArgumentBits) - 1));
  }

  MINI_KERNEL static uint64_t encode(uint32_t tag, int axis, int64_t index) {
    return (uint64_t{tag} << kAxisBits | static_cast<uint64_t>(axis)) << kOffsetBits |
           (static_cast<uint64_t>(index) & (2 * kHuge - 1));
  }

  // Keeps the first, since the zero that a miss reads may cause others.
  MINI_KERNEL static void note(uint64_t* slot, uint64_t miss) {
    if (*slot >> 32 == kNoFault >> 32) *slot = miss;
  }

  int step() const { return static_cast<int>(word >> (64 - kStepBits)); }
  int argument() const { return field(kOffsetBits + kAxisBits, kArgumentBits); }
  int axis() const { return field(kOffsetBits, kAxisBits); }
  int64_t index() const {
    return static_cast<int64_t>(word << (64 - kOffsetBits)) >> (64 - kOffsetBits);
  }

 private:
  int field(int shift, int bits) const { return static_cast<int>((word >> shift) % (1U << bits)); }
};

}  // namespace mini
