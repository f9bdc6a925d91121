// The few things that code compiled for both the CPU and the GPU must spell differently.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define MINI_KERNEL __host__ __device__ __forceinline__
#else
#define MINI_KERNEL inline __attribute__((always_inline))
#endif

// MINI_LANES marks a loop over a pack whose turns are independent. GCC would otherwise unroll it
// before it tries to vectorise, and then branch on each lane.
#ifdef __CUDA_ARCH__
#define MINI_UNROLL _Pragma("unroll")
#define MINI_LANES _Pragma("unroll")
#else
#define MINI_UNROLL
#define MINI_LANES _Pragma("omp simd")
#endif

namespace mini {

template <class To, class From>
MINI_KERNEL To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
MINI_KERNEL constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
MINI_KERNEL constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

MINI_KERNEL constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
MINI_KERNEL constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

MINI_KERNEL bool is_nan(float x) { return (bits_as<uint32_t>(x) & 0x7fffffffU) > 0x7f800000U; }
MINI_KERNEL bool is_finite(float x) { return (bits_as<uint32_t>(x) & 0x7fffffffU) < 0x7f800000U; }

// Not fmaxf, which turns NaN into 0 and would hide a diverging run.
MINI_KERNEL float rectify(float x) { return x < 0 ? 0 : x; }

// Looks before it writes: when a whole blob is bad, most threads then skip the atomic.
MINI_KERNEL void atomic_min(uint64_t* word, uint64_t value) {  // NOLINT(*-non-const-parameter)
#ifdef __CUDA_ARCH__
  if (value < *static_cast<volatile uint64_t*>(word)) {
    atomicMin(reinterpret_cast<unsigned long long*>(word), value);
  }
#else
  uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
#endif
}

}  // namespace mini
