#pragma once

#include <cmath>
#include <string>

#include "core/base/limits.h"
#include "core/base/log.h"

namespace mini {

// Nets compute in floats. A whole number that one cannot hold, such as an id, is worth a word.
inline float narrowed(double value, const std::string& file) {
  const auto narrow = static_cast<float>(value);
  constexpr double kLargestWhole = 0x1p64;
  if (narrow != value && std::abs(value) > kLargestLabel && std::abs(value) <= kLargestWhole &&
      value == std::trunc(value)) {
    warn_once({Code::values_rounded,
               file + " holds integers past 2^24, which are rounded to floats. That spoils ids and "
                      "timestamps: number or subtract them first"});
  }
  return narrow;
}

}  // namespace mini
