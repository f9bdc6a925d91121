// Counter-based random numbers: draw i of a stream is a pure function of its key and i, so any
// thread on any device can compute it, in any order, and again in a replay.
#pragma once

#include <cmath>
#include <string_view>

#include "core/base/portable.h"

namespace mini {

// The SplitMix64 finaliser: a bijection in which each input bit reaches every output bit.
MINI_KERNEL constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

struct Random {
  uint64_t key = 0;

  MINI_KERNEL uint64_t bits(int64_t i) const {
    return mix(key + (static_cast<uint64_t>(i) + 1) * 0x9e3779b97f4a7c15ULL);
  }

  // In [0, 1).
  MINI_KERNEL float uniform(int64_t i) const { return unit(bits(i) >> 40); }

  MINI_KERNEL float normal(int64_t i) const {
    const uint64_t both = bits(i);
    return sqrtf(-2 * logf(1 - unit(both >> 40))) * cosf(6.2831853F * unit(both & 0xffffff));
  }

  MINI_KERNEL int64_t below(int64_t i, int64_t limit) const {
    return static_cast<int64_t>(bits(i) % static_cast<uint64_t>(limit));
  }

  // An independent stream.
  MINI_KERNEL Random fork(int64_t i) const { return {mix(bits(i) ^ 0x5851f42d4c957f2dULL)}; }

  Random fork(std::string_view name) const {
    Random stream = fork(static_cast<int64_t>(name.size()));
    for (const char c : name) stream = stream.fork(static_cast<unsigned char>(c));
    return stream;
  }

 private:
  MINI_KERNEL static float unit(uint64_t bits24) {
    return static_cast<float>(static_cast<uint32_t>(bits24)) * 0x1p-24F;
  }
};

// A layer's random numbers. The batch number is read on the device, so a captured graph draws
// afresh at each replay, and backward sees the numbers that forward saw.
struct BatchRandom {
  Random layer;
  const int64_t* batch = nullptr;

  MINI_KERNEL Random stream() const { return layer.fork(*batch); }
};

}  // namespace mini
