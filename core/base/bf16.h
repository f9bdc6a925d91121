// bfloat16 as a storage type. Arithmetic is always done in float.
#pragma once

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

}  // namespace mini
