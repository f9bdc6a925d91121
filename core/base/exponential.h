#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace mini {

// On a CPU, expf would keep a loop from being vectorised. This is 2^n e^r, with r within half of
// log(2), and the power is applied in two halves so that it overflows and underflows as it should.
MINI_KERNEL float exponential(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  constexpr float kRounder = 0x1.8p23F;
  const float held = lesser(greater(x, -105.0F), 89.0F);
  const float shifted = held * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = held - n * 0.693359375F + n * 2.12194440e-4F;
  const float high = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * high)));
  const auto power = static_cast<int32_t>(bits_as<uint32_t>(shifted) - bits_as<uint32_t>(kRounder));
  const auto two_to = [](int32_t k) {
    return bits_as<float>((static_cast<uint32_t>(k) + 127) << 23);
  };
  return series * two_to(power >> 1) * two_to(power - (power >> 1));
#endif
}

// As a library's epilogue has it.
MINI_KERNEL float tanh_gelu(float x) {
  return x / (1 + exponential(-x * (1.5957691F + 0.071354816F * x * x)));
}

}  // namespace mini
