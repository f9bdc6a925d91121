#include "core/device/workspace.h"

#include "core/plan/plan.h"

namespace mini {

void Workspace::begin_step(int64_t offset) {
  if (!outgrown_.empty()) {
    device_.wait();
    outgrown_.clear();
  }
  start_ = cursor_ = peak_ = offset;
}

std::byte* Workspace::take(int64_t bytes) {
  constexpr int64_t kLeastOnGpu = 64 << 20;
  const int64_t offset = cursor_;
  cursor_ += round_up(bytes, kAlignment);
  peak_ = std::max(peak_, cursor_);
  if (cursor_ > size_) {
    const int64_t size = std::max(cursor_, device_.kind() == DeviceKind::gpu ? kLeastOnGpu : 0);
    Memory larger = device_.allocate(size);
    outgrown_.push_back(std::exchange(pool_, std::move(larger)));
    size_ = size;
  }
  return pool_.get() + offset;
}

}  // namespace mini
