#include "core/device/cpu/touch_log.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/base/random.h"
#include "core/tensor/view.h"

namespace mini {
namespace {

// Among this many items, drawn from 50 million that race in pairs, about 40 pairs meet.
constexpr int64_t kSampled = 1 << 16;
constexpr int64_t kAtEachEnd = 1 << 10;
constexpr size_t kMostTouches = 1 << 20;

struct Running {
  TouchLog* log = nullptr;
  int64_t item = 0;
};

[[gnu::tls_model("initial-exec")]] thread_local Running running;

}  // namespace

void detail::note_touch(const void* place, bool write, float value) {
  if (running.log != nullptr) running.log->note({place, running.item, value, write});
}

void TouchLog::begin_launch(const Shape& items, bool last_finishes) {
  items_ = items;
  count_ = items.count();
  last_finishes_ = last_finishes;
}

void TouchLog::begin_item(int64_t item) {
  const bool sampled = item < kAtEachEnd || item >= count_ - kAtEachEnd ||
                       Random{}.uniform(item) * static_cast<float>(count_) < kSampled;
  running = {sampled ? this : nullptr, item};
}

void TouchLog::note(const Touch& touch) {
  const std::lock_guard lock(mutex_);
  if (touches_.size() < kMostTouches) touches_.push_back(touch);
}

// Items that write the same value do each other no harm.
bool TouchLog::conflict(const Touch& write, const Touch& other) const {
  if (write.item == other.item || (other.write && other.value == write.value)) return false;
  if (!last_finishes_ || write.item / items_[1] != other.item / items_[1]) return true;
  return (std::max(write.item, other.item) + 1) % items_[1] != 0;
}

void TouchLog::end_launch() {
#pragma omp parallel
  running = {};
  std::vector<Touch> all = std::exchange(touches_, {});
  std::ranges::stable_sort(all, {}, [](const Touch& t) { return std::tuple(t.place, t.item); });
  for (auto first = all.begin(), end = first; first != all.end() && !race_; first = end) {
    end = std::find_if(first, all.end(), [&](const Touch& t) { return t.place != first->place; });
    const auto write = std::find_if(first, end, [](const Touch& t) { return t.write; });
    int64_t writer = -1;  // an item may read back what it has written
    for (auto other = first; write != end && other != end && !race_; ++other) {
      if (other->write) writer = other->item;
      if ((other->write || other->item != writer) && conflict(*write, *other))
        race_ = {*write, *other, items_, last_finishes_};
    }
  }
}

}  // namespace mini
