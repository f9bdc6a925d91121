// N neighbouring elements as floats, moved to and from memory in one access.
#pragma once

#include <type_traits>

#include "core/base/halves.h"
#include "core/tensor/format.h"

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

  MINI_KERNEL friend Pack operator*(Pack a, const Pack& b) {
    MINI_LANES
    for (int k = 0; k < N; ++k) a[k] *= b[k];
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

template <int N, class T>
MINI_KERNEL Pack<N> load_lanes(const T* from, bool present) {
#ifdef __CUDA_ARCH__
  Stored<T, N> stored{};
  if (present) stored = *reinterpret_cast<const Stored<T, N>*>(from);
  from = stored.lanes;
#else
  static constexpr T kZeros[N] = {};
  if (!present) from = kZeros;
#endif
  Pack<N> pack;
  MINI_LANES
  for (int k = 0; k < N; ++k) pack[k] = static_cast<float>(from[k]);
  return pack;
}

template <int N, class T>
MINI_KERNEL void store_lanes(T* to, const Pack<N>& pack) {
  Stored<T, N> stored;
  MINI_LANES
  for (int k = 0; k < N; ++k) stored.lanes[k] = static_cast<T>(pack[k]);
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Stored<T, N>*>(to) = stored;
#else
  memcpy(to, stored.lanes, sizeof(stored.lanes));
#endif
}

#ifdef __CUDA_ARCH__
// A GPU converts between floats and integers at an eighth of the rate at which it adds, so bytes go
// through the low bits of 2^23 instead.
inline constexpr float kByteCarrier = 0x1p23F;

template <class T, int N>
inline constexpr bool kInWords = sizeof(T) < 4 && sizeof(T) * N % 4 == 0;

template <int N, class T>
MINI_KERNEL Pack<N> load_words(const T* from, bool present) {
  using Words = Stored<uint32_t, sizeof(T) * N / 4>;
  Words words{};
  if (present) words = *reinterpret_cast<const Words*>(from);
  Pack<N> pack;
  MINI_LANES
  for (int k = 0; k < N; ++k) {
    const uint32_t word = words.lanes[k * sizeof(T) / 4];
    if constexpr (std::is_same_v<T, Fp16>) {
      pack[k] = bits_as<Fp16>(static_cast<uint16_t>(word >> k % 2 * 16));
    } else if constexpr (std::is_same_v<T, Bf16>) {
      pack[k] = __uint_as_float(k % 2 == 0 ? word << 16 : word & 0xffff0000);
    } else {
      pack[k] = __uint_as_float(__byte_perm(word, __float_as_uint(kByteCarrier), 0x7650 + k % 4)) -
                kByteCarrier;
    }
  }
  return pack;
}

template <int N, class T>
MINI_KERNEL void store_words(T* to, const Pack<N>& pack) {
  using Words = Stored<uint32_t, sizeof(T) * N / 4>;
  Words words;
  MINI_LANES
  for (int k = 0; k < N; k += 4 / sizeof(T)) {
    uint32_t& word = words.lanes[k * sizeof(T) / 4];
    if constexpr (sizeof(T) == 1) {
      const auto pair = [&](int i) {
        return __byte_perm(__float_as_uint(pack[i] + kByteCarrier),
                           __float_as_uint(pack[i + 1] + kByteCarrier), 0x40);
      };
      word = __byte_perm(pair(k), pair(k + 2), 0x5410);
    } else if constexpr (__CUDA_ARCH__ < 800) {
      word = uint32_t{T(pack[k + 1]).bits} << 16 | T(pack[k]).bits;
    } else if constexpr (std::is_same_v<T, Fp16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pack[k + 1]), "f"(pack[k]));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pack[k + 1]), "f"(pack[k]));
    }
  }
  *reinterpret_cast<Words*>(to) = words;
}
#endif

}  // namespace detail

// Zeros unless `present`. On a GPU, `from` and `to` must be aligned to N elements.
template <int N, class T>
MINI_KERNEL Pack<N> load_pack(const T* from, bool present = true) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kInWords<T, N>) {
    return detail::load_words<N>(from, present);
  } else {
    return detail::load_lanes<N>(from, present);
  }
#else
  return detail::load_lanes<N>(from, present);
#endif
}

template <int N, class T>
MINI_KERNEL void store_pack(T* to, const Pack<N>& pack) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kInWords<T, N>) {
    detail::store_words(to, pack);
  } else {
    detail::store_lanes(to, pack);
  }
#else
  detail::store_lanes(to, pack);
#endif
}

// The element of a view that takes f32, bf16 and fp16 alike. Its type is tested at run time, and
// all threads branch the same way.
struct Real {
  uint16_t unit;  // an f32 takes two
};

namespace detail {

// A GPU gets a copy of the body for each type. Its loads then need no branch, and are in flight
// together.
template <class Body>
MINI_KERNEL void knowing([[maybe_unused]] Type type, const Body& body) {
#ifdef __CUDA_ARCH__
  if (type == Type::f32) return body();
  if (type == Type::bf16) return body();
#endif
  body();
}

template <int N>
MINI_KERNEL Pack<N> load_reals(const void* from, Type type, bool present = true) {
  if (type == Type::f32) return load_pack<N>(static_cast<const float*>(from), present);
  return type == Type::bf16 ? load_pack<N>(static_cast<const Bf16*>(from), present)
                            : load_pack<N>(static_cast<const Fp16*>(from), present);
}

template <int N>
MINI_KERNEL void store_reals(void* to, Type type, const Pack<N>& pack) {
  if (type == Type::f32) return store_pack(static_cast<float*>(to), pack);
  type == Type::bf16 ? store_pack(static_cast<Bf16*>(to), pack)
                     : store_pack(static_cast<Fp16*>(to), pack);
}

}  // namespace detail

}  // namespace mini
