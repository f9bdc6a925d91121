#include "core/engine/dependencies.h"

#include <algorithm>
#include <bitset>
#include <span>

namespace mini {
namespace {

// A barrier every so many steps keeps the search linear in their number.
constexpr int kWindow = 512;

// Walks both steps' ranges by address, since an update has some for each parameter.
bool conflict(const Footprint& a, const Footprint& b) {
  struct Side {
    std::span<const Footprint::Range> left;
    const std::byte* touched_to = nullptr;
    const std::byte* written_to = nullptr;
  };
  Side next{a.ranges};
  Side other{b.ranges};
  while (!next.left.empty() || !other.left.empty()) {
    if (next.left.empty() || (!other.left.empty() && other.left[0].start < next.left[0].start))
      std::swap(next, other);
    const auto [start, bytes, written] = next.left[0];
    if (start < (written ? other.touched_to : other.written_to)) return true;
    next.touched_to = std::max(next.touched_to, start + bytes);
    if (written) next.written_to = std::max(next.written_to, start + bytes);
    next.left = next.left.subspan(1);
  }
  return false;
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(std::vector<Footprint> steps) {
  for (Footprint& step : steps) std::ranges::sort(step.ranges, {}, &Footprint::Range::start);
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
