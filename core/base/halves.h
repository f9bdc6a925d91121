// The two 16-bit storage types. Arithmetic is always done in float.
#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace mini {

struct Bf16 {
  uint16_t bits;

  Bf16() = default;

  // Rounds to nearest, ties to even.
  MINI_KERNEL explicit Bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const auto wide = bits_as<uint32_t>(x);
    bits = is_nan(x) ? 0x7fff : static_cast<uint16_t>((wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
#endif
  }

  MINI_KERNEL operator float() const { return bits_as<float>(static_cast<uint32_t>(bits) << 16); }
};

// IEEE half precision.
struct Fp16 {
  uint16_t bits;

  Fp16() = default;

  // Rounds to nearest, ties to even.
  MINI_KERNEL explicit Fp16(float x) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const auto size = bits_as<uint32_t>(x) & 0x7fffffffU;
    const uint32_t normal = (size - (112U << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    // Floats from 0.5 to 1 lie as far apart as the smallest halves do.
    const uint32_t tiny = bits_as<uint32_t>(fabsf(x) + 0.5F) - bits_as<uint32_t>(0.5F);
    const uint32_t rest = is_nan(x) ? 0x7fff : fabsf(x) < 0x1p-14F ? tiny : lesser(normal, 0x7c00U);
    bits = static_cast<uint16_t>((bits_as<uint32_t>(x) >> 16 & 0x8000) | rest);
#endif
  }

  MINI_KERNEL operator float() const {
#ifdef __CUDA_ARCH__
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
#else
    const uint32_t moved = (bits & 0x7fffU) << 13;
    const float size = (bits & 0x7c00) == 0x7c00 ? bits_as<float>(moved | 0x7f800000U)
                                                 : bits_as<float>(moved) * 0x1p112F;
    return (bits & 0x8000) != 0 ? -size : size;
#endif
  }
};

}  // namespace mini
