// Lays the buffers out in one arena: two may overlap if no step needs both.
#include <algorithm>

#include "core/plan/passes.h"

namespace mini {
namespace {

// Reusing memory at once would chain steps that could run side by side. That matters for small
// buffers, whose kernels do not fill a GPU, and costs little memory there.
constexpr int64_t kSmallBuffer = 8 << 20;
constexpr int kLingeringSteps = 24;

// In backward, memory is past its peak, and a weight gradient can run beside the steps after it.
constexpr int kLingeringInBackward = 3;

// Best fit, with neighbouring holes merged.
class Arena {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      erase(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = end_;
    if (!holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == end_) {
      offset = holes_.rbegin()->first;
      erase(offset);
    }
    end_ = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (holes_.contains(offset + bytes)) bytes += erase(offset + bytes);
    if (auto before = holes_.lower_bound(offset); before != holes_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += erase(offset);
      }
    }
    insert(offset, bytes);
  }

  int64_t size() const { return end_; }

 private:
  void insert(int64_t offset, int64_t bytes) {
    holes_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  int64_t erase(int64_t offset) {
    const int64_t bytes = holes_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> holes_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

void find_lifetimes(Plan& plan) {
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (const Argument& argument : plan.steps[i].arguments) {
      Buffer& buffer = plan.buffers[argument.operand.buffer];
      if (buffer.last < 0) {
        MINI_CHECK(argument.access == Access::write || !buffer.key.empty());
        buffer.first = i;
      }
      buffer.last = buffer.kept ? static_cast<int>(plan.steps.size()) : i;
    }
  }
}

}  // namespace

void place_buffers(Plan& plan) {
  find_lifetimes(plan);
  const auto span = [&](const Buffer& buffer) {
    return round_up(buffer.format.bytes(), kAlignment) + 2 * plan.red_zone;
  };
  std::vector<std::vector<Buffer*>> born(plan.steps.size());
  std::vector<std::vector<Buffer*>> freed(plan.steps.size() + kLingeringSteps + 1);
  for (Buffer& buffer : plan.buffers) {
    if (!buffer.in_arena()) continue;
    born[buffer.first].push_back(&buffer);
    const bool backward = buffer.last < plan.pass_end && plan.steps[buffer.last].pass == Pass::backward;
    const int large = std::getenv("LINGER") ? std::atoi(std::getenv("LINGER")) : kLingeringInBackward;
    freed[buffer.last + (buffer.format.bytes() < kSmallBuffer ? kLingeringSteps : backward ? large : 0)].push_back(
        &buffer);
  }
  Arena arena;
  for (size_t i = 0; i < born.size(); ++i) {
    for (Buffer* buffer : born[i]) buffer->offset = arena.take(span(*buffer)) + plan.red_zone;
    for (const Buffer* buffer : freed[i])
      arena.give_back(buffer->offset - plan.red_zone, span(*buffer));
  }
  plan.arena_bytes = arena.size();
}

}  // namespace mini
