// How a kernel says that something is wrong without stopping: an assert or a trap would kill the
// CUDA context, and the weights with it.
#pragma once

#include "core/base/miss.h"

namespace mini {

inline constexpr int kIndexBits = 38;
inline constexpr int kMaxSteps = (1 << kStepBits) - 1;
inline constexpr int64_t kMaxElements = int64_t{1} << kIndexBits;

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
  int64_t past = 0;  // tokens before the first of this batch, when a text is continued
  FaultRecord pending;
  FaultRecord first;
  int64_t faulty_batch = -1;
  volatile int64_t* alarm = nullptr;    // its copy in host memory, read without waiting
  volatile int64_t* reached = nullptr;  // a copy of `batch` there, which outlives a lost context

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
