// How long the first test net has gone without a new best, for early stopping and for plateaus.
#pragma once

#include <utility>

#include "core/model/scorecard.h"

namespace mini {

struct Patience {
  std::string measure;
  float best = 0;
  int64_t tested_at = -1;
  int64_t stale_tests = 0;  // in a row
  int64_t stale_at_this_rate = 0;
  int64_t drops = 0;  // of the rate

  // `plateau` is after how many stale tests the rate drops, or 0 for never. Says whether it does.
  bool see(const Metric& now, int64_t iteration, int64_t plateau) {
    if (std::exchange(tested_at, iteration) == iteration) return false;
    const auto value = static_cast<float>(now.value);
    if (measure != now.name || (now.lower_is_better ? value < best : value > best)) {
      *this = {now.name, value, iteration, 0, 0, drops};
      return false;
    }
    ++stale_tests;
    if (plateau == 0 || ++stale_at_this_rate < plateau) return false;
    stale_at_this_rate = 0;
    ++drops;
    return true;
  }
};

}  // namespace mini
