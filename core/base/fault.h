// How a kernel says that something is wrong without stopping: an assert or a trap would kill the
// CUDA context, and the weights with it.
#pragma once

#include "core/base/portable.h"

namespace mini {

inline constexpr int kStepBits = 18;
inline constexpr int kIndexBits = 38;
inline constexpr int kMaxSteps = (1 << kStepBits) - 1;
inline constexpr int64_t kMaxElements = int64_t{1} << kIndexBits;
inline constexpr uint64_t kNoFault = ~uint64_t{0};

// An access outside a view, in one word: step | argument | axis | index. Making one must be cheap
// enough to need no branch, so an index beyond kHuge wraps.
struct Miss {
  static constexpr int kArgumentBits = 8;
  static constexpr int kAxisBits = 3;
  static constexpr int kAnyAxis = (1 << kAxisBits) - 1;
  static constexpr int kOffsetBits = 64 - kStepBits - kArgumentBits - kAxisBits;
  static constexpr int64_t kHuge = int64_t{1} << (kOffsetBits - 1);

  uint64_t word = kNoFault;

  static uint32_t tag(int step, int argument) {
    return static_cast<uint32_t>(step << kArgumentBits |
                                 lesser(argument, (1 << kArgumentBits) - 1));
  }

  MINI_KERNEL static uint64_t encode(uint32_t tag, int axis, int64_t index) {
    return (uint64_t{tag} << kAxisBits | static_cast<uint64_t>(axis)) << kOffsetBits |
           (static_cast<uint64_t>(index) & (2 * kHuge - 1));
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

// The earliest bad value of a pass. Each word is step | index | one byte of the value. The four
// minima share their prefix, so together they spell the value of one element, whichever threads
// raced, and no second kernel has to fetch it.
struct BadValue {
  uint64_t words[4] = {kNoFault, kNoFault, kNoFault, kNoFault};

  MINI_KERNEL void report(int step, int64_t index, float value) {
    const uint64_t prefix =
        static_cast<uint64_t>(step) << kIndexBits | static_cast<uint64_t>(index);
    for (int k = 0; k < 4; ++k) {
      atomic_min(&words[k], prefix << 8 | ((bits_as<uint32_t>(value) >> (8 * k)) & 0xff));
    }
  }

  int step() const { return static_cast<int>(words[0] >> (64 - kStepBits)); }
  int64_t index() const { return static_cast<int64_t>((words[0] >> 8) % kMaxElements); }
  float value() const {
    uint32_t bits = 0;
    for (int k = 0; k < 4; ++k) bits |= static_cast<uint32_t>(words[k] & 0xff) << (8 * k);
    return bits_as<float>(bits);
  }
};

struct FaultRecord {
  BadValue bad;
  Miss miss;

  MINI_KERNEL bool any() const { return bad.words[0] != kNoFault || miss.word != kNoFault; }
};

// What a net's kernels share, in device memory.
struct PassState {
  int64_t batch = 0;      // the one being worked on, counted from the start of training
  int64_t job_batch = 0;  // its number among the batches of all ranks
  int64_t ranks = 1;
  FaultRecord pending;
  FaultRecord first;
  int64_t faulty_batch = -1;
  volatile int64_t* alarm = nullptr;  // its copy in host memory, read without waiting

  MINI_KERNEL bool faulted() const { return faulty_batch >= 0; }

  MINI_KERNEL void shut(int64_t of_batch) { *alarm = faulty_batch = of_batch; }

  // The first fault sticks. Run by one thread, with no other kernel in flight.
  MINI_KERNEL void latch(int64_t of_batch) {
    if (faulted() || !pending.any()) return;
    first = pending;
    shut(of_batch);
  }
};

}  // namespace mini
