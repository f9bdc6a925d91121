#include "core/exec/dependencies.h"

#include <algorithm>
#include <bitset>

namespace mini {
namespace {

// A barrier every so many steps keeps the search linear in their number.
constexpr int kWindow = 512;

bool conflict(const Footprint& a, const Footprint& b) {
  return std::any_of(a.ranges.begin(), a.ranges.end(), [&](const Footprint::Range& x) {
    return std::any_of(b.ranges.begin(), b.ranges.end(), [&](const Footprint::Range& y) {
      return (x.written || y.written) && x.start < y.start + y.bytes && y.start < x.start + x.bytes;
    });
  });
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(const std::vector<Footprint>& steps) {
  std::vector<std::vector<int>> after(steps.size());
  std::vector<std::bitset<kWindow>> ancestors(steps.size());  // counted from the last barrier
  int base = 0;
  for (int i = 1; i < std::ssize(steps); ++i) {
    const bool barrier = steps[i].barrier || i - base == kWindow;
    const bool after_barrier = base > 0 || steps[0].barrier;
    for (int j = i - 1; j >= base; --j) {
      if (ancestors[i][j - base]) continue;
      if (barrier || (j == base && after_barrier) || conflict(steps[i], steps[j])) {
        after[i].push_back(j);
        ancestors[i] |= ancestors[j];
        ancestors[i].set(j - base);
      }
    }
    if (barrier) {
      base = i;
      ancestors[i].reset();
    }
  }
  return after;
}

}  // namespace mini
