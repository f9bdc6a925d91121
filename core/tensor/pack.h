// N neighbouring elements as floats, moved to and from memory in one access.
#pragma once

#include "core/base/bf16.h"

namespace mini {

template <int N>
struct Pack {
  float lanes[N] = {};

  MINI_KERNEL static Pack all(float value) {
    Pack pack;
    MINI_LANES
    for (int k = 0; k < N; ++k) pack[k] = value;
    return pack;
  }

  MINI_KERNEL float& operator[](int k) { return lanes[k]; }
  MINI_KERNEL float operator[](int k) const { return lanes[k]; }

  MINI_KERNEL friend Pack operator+(Pack a, const Pack& b) {
    MINI_LANES
    for (int k = 0; k < N; ++k) a[k] += b[k];
    return a;
  }

  MINI_KERNEL friend Pack operator*(Pack a, float factor) {
    MINI_LANES
    for (int k = 0; k < N; ++k) a[k] *= factor;
    return a;
  }
};

namespace detail {

template <class T, int N>
struct alignas(lesser<size_t>(16, sizeof(T) * N)) Stored {
  T lanes[N];
};

}  // namespace detail

// On a GPU, `from` and `to` must be aligned to N elements.
template <int N, class T>
MINI_KERNEL Pack<N> load_pack(const T* from) {
#ifdef __CUDA_ARCH__
  const auto stored = *reinterpret_cast<const detail::Stored<T, N>*>(from);
  from = stored.lanes;
#endif
  Pack<N> pack;
  MINI_LANES
  for (int k = 0; k < N; ++k) pack[k] = static_cast<float>(from[k]);
  return pack;
}

template <int N, class T>
MINI_KERNEL void store_pack(T* to, const Pack<N>& pack) {
  detail::Stored<T, N> stored;
  MINI_LANES
  for (int k = 0; k < N; ++k) stored.lanes[k] = static_cast<T>(pack[k]);
#ifdef __CUDA_ARCH__
  *reinterpret_cast<detail::Stored<T, N>*>(to) = stored;
#else
  memcpy(to, stored.lanes, sizeof(stored.lanes));
#endif
}

}  // namespace mini
