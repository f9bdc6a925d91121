// Lays the buffers out in one arena: two may overlap if no step needs both.
#include <algorithm>

#include "core/plan/passes.h"

namespace mini {
namespace {

// Reusing memory at once would chain steps that could run side by side. That matters for small
// buffers, whose kernels do not fill a GPU, and costs little memory there.
constexpr int64_t kSmallBuffer = 8 << 20;
constexpr int kLingeringSteps = 4;

// Bounds the quadratic place_large(). Any further ones are placed as the small are.
constexpr size_t kMostLarge = 4000;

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

int64_t span_of(const Buffer& buffer, const Plan& plan) {
  return round_up(buffer.format.bytes(), kAlignment) + 2 * plan.red_zone;
}

// Largest first, each at the lowest place that is free for all of its life. That is quadratic, and
// wastes far less than taking them as they come.
int64_t place_large(std::vector<Buffer*> large, const Plan& plan) {
  std::stable_sort(large.begin(), large.end(), [](const Buffer* a, const Buffer* b) {
    return std::pair(-a->format.bytes(), a->first) < std::pair(-b->format.bytes(), b->first);
  });
  std::multimap<int64_t, const Buffer*> placed;
  int64_t end = 0;
  for (Buffer* buffer : large) {
    int64_t start = 0;
    for (const auto& [at, other] : placed) {
      if (other->last < buffer->first || buffer->last < other->first) continue;
      if (start + span_of(*buffer, plan) <= at) break;
      start = std::max(start, at + span_of(*other, plan));
    }
    placed.emplace(start, buffer);
    buffer->offset = start + plan.red_zone;
    end = std::max(end, start + span_of(*buffer, plan));
  }
  return end;
}

}  // namespace

void place_buffers(Plan& plan) {
  find_lifetimes(plan);
  std::vector<Buffer*> large;
  std::vector<std::vector<Buffer*>> born(plan.steps.size());
  std::vector<std::vector<Buffer*>> freed(plan.steps.size() + kLingeringSteps + 1);
  for (Buffer& buffer : plan.buffers) {
    if (!buffer.in_arena()) continue;
    const bool small = buffer.format.bytes() < kSmallBuffer || large.size() == kMostLarge;
    (small ? born[buffer.first] : large).push_back(&buffer);
    if (small) freed[buffer.last + kLingeringSteps].push_back(&buffer);
  }
  const int64_t base = place_large(large, plan) + plan.red_zone;
  Arena arena;
  for (size_t i = 0; i < born.size(); ++i) {
    for (Buffer* buffer : born[i]) buffer->offset = base + arena.take(span_of(*buffer, plan));
    for (const Buffer* buffer : freed[i])
      arena.give_back(buffer->offset - base, span_of(*buffer, plan));
  }
  plan.arena_bytes = base - plan.red_zone + arena.size();
}

}  // namespace mini
