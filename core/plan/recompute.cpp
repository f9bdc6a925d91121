// Saves memory by running forward's steps again in backward, in place of keeping what they wrote.
#include <algorithm>
#include <numeric>

#include "core/plan/passes.h"

namespace mini {
namespace {

// Smaller buffers are always kept.
constexpr int64_t kLeastDropped = 1 << 16;

// The rates of a large GPU, which only rank the steps.
constexpr double kFlopsForAByte = 150;

// Bounds the search, which tries each buffer in turn.
constexpr size_t kMostStepsTried = 4'000'000;

class Recomputer {
 public:
  explicit Recomputer(Plan& plan) : plan_(plan), writer_(plan.buffers.size(), -1) {
    std::vector<int> writes(plan.buffers.size());
    std::vector<bool> waits(plan.buffers.size());
    for (int i = 0; i < std::ssize(plan.steps); ++i) {
      const Step& step = plan.steps[i];
      for (const Argument& argument : step.arguments) {
        const int buffer = argument.operand.buffer;
        if (argument.access != Access::read) ++writes[buffer];
        if (argument.access == Access::write && repeats(step)) writer_[buffer] = i;
        if (step.pass == Pass::backward) waits[buffer] = true;
      }
    }
    for (int i = 0; i < std::ssize(plan.buffers); ++i) {
      const Buffer& buffer = plan.buffers[i];
      if (writes[i] != 1 || buffer.kept || !buffer.key.empty()) writer_[i] = -1;
      if (writer_[i] < 0 || bytes(i) < kLeastDropped) continue;
      if (waits[i]) candidates_.push_back(i);
      if (!waits[i]) dropped_.insert(i);
    }
  }

  // Drops the buffers that cost least for their size first, and each only if that lowers the peak.
  void fit(int64_t limit) {
    const auto price = [&](int buffer) {
      return cost(plan_.steps[writer_[buffer]]) / static_cast<double>(bytes(buffer));
    };
    std::ranges::stable_sort(candidates_, {}, price);
    candidates_.resize(std::min(candidates_.size(), kMostStepsTried / plan_.steps.size()));

    std::pair<int64_t, int64_t> best = peak(order());
    const int64_t first_peak = best.first;
    for (size_t i = 0; i < candidates_.size() && !fits(best.first, limit); ++i) {
      dropped_.insert(candidates_[i]);
      const std::vector<Turn> turns = order();
      if (const auto now = peak(turns); now < best && turns.size() < 2 * plan_.steps.size()) {
        best = now;
      } else {
        dropped_.erase(candidates_[i]);
      }
    }
    if (best.first < first_peak) plan_ = rewritten();
  }

 private:
  // A step, and whether it runs for the second time.
  struct Turn {
    int step;
    bool again;
  };

  static bool repeats(const Step& step) {
    const auto is_updated = [](const Argument& a) { return a.access == Access::update; };
    return step.pass == Pass::forward && !step.layers.empty() &&
           std::ranges::none_of(step.arguments, is_updated);
  }

  static double cost(const Step& step) {
    double moved = 0;
    for (const Argument& argument : step.arguments)
      moved += static_cast<double>(argument.operand.format.bytes());
    return std::max(moved, step.flops / kFlopsForAByte);
  }

  int64_t bytes(int buffer) const { return plan_.buffers[buffer].format.bytes(); }

  // Each step runs again at most once, just before the first that needs it.
  std::vector<Turn> order() const {
    std::vector<Turn> turns;
    std::vector<bool> repeated(plan_.steps.size());
    for (int i = 0; i < std::ssize(plan_.steps); ++i) {
      std::set<int> needed;
      for (std::vector<int> open = {i}; plan_.steps[i].pass == Pass::backward && !open.empty();) {
        const Step& step = plan_.steps[open.back()];
        open.pop_back();
        for (const Argument& argument : step.arguments) {
          const int buffer = argument.operand.buffer;
          if (!dropped_.contains(buffer) || repeated[writer_[buffer]]) continue;
          repeated[writer_[buffer]] = true;
          needed.insert(writer_[buffer]);
          open.push_back(writer_[buffer]);
        }
      }
      for (const int step : needed) turns.push_back({step, true});
      turns.push_back({i, false});
    }
    return turns;
  }

  // Whether this argument is a second buffer, and not the one that forward used.
  bool is_second(const Turn& turn, const Argument& argument) const {
    if (turn.again && argument.access == Access::write) return true;
    return (turn.again || plan_.steps[turn.step].pass == Pass::backward) &&
           dropped_.contains(argument.operand.buffer);
  }

  // The most bytes that are live at once, and for ties their sum over all steps.
  std::pair<int64_t, int64_t> peak(const std::vector<Turn>& turns) const {
    std::vector<std::pair<int, int>> lives(2 * plan_.buffers.size(), {-1, -1});
    for (int i = 0; i < std::ssize(turns); ++i) {
      for (const Argument& argument : plan_.steps[turns[i].step].arguments) {
        auto& [first, last] =
            lives[2 * argument.operand.buffer + (is_second(turns[i], argument) ? 1 : 0)];
        if (first < 0) first = i;
        last = i;
      }
    }
    std::vector<int64_t> live(turns.size() + 1);
    for (int i = 0; i < std::ssize(lives); ++i) {
      if (lives[i].first < 0 || !plan_.buffers[i / 2].key.empty()) continue;
      live[lives[i].first] += bytes(i / 2);
      live[lives[i].second + 1] -= bytes(i / 2);
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    return {std::ranges::max(live), std::reduce(live.begin(), live.end())};
  }

  bool fits(int64_t peak, int64_t limit) const {
    if (peak > limit) return false;
    Plan plan = rewritten();
    place_buffers(plan);
    return plan.arena_bytes <= limit;
  }

  Plan rewritten() const {
    Plan plan = plan_;
    plan.steps.clear();
    std::map<int, int> seconds;
    for (const Turn& turn : order()) {
      Step& step = plan.steps.emplace_back(plan_.steps[turn.step]);
      for (Argument& argument : step.arguments) {
        if (!is_second(turn, argument)) continue;
        int& buffer = argument.operand.buffer;
        const auto [second, fresh] = seconds.try_emplace(buffer, std::ssize(plan.buffers));
        if (fresh)
          plan.buffers.push_back({plan_.buffers[buffer].content, plan_.buffers[buffer].format});
        buffer = second->second;
      }
      if (!turn.again) continue;
      step.pass = Pass::backward;
      step.name = step.name.empty() ? "again" : step.name + " again";
      ++plan.recomputed;
    }
    return plan;
  }

  Plan& plan_;
  std::vector<int> writer_;  // by buffer: the one step, if that can run again
  std::vector<int> candidates_;
  std::set<int> dropped_;  // at first those that backward does not read
};

}  // namespace

// The update is not in the plan yet, and will need the gradients at the end.
void recompute_to_fit(Plan& plan, const std::map<int, Operand>& gradients, int64_t arena) {
  Step& end = plan.steps.emplace_back(Step{.pass = Pass::update});
  for (const auto& entry : gradients) end.arguments.push_back({{}, entry.second});
  Recomputer(plan).fit(arena);
  plan.steps.pop_back();
}

}  // namespace mini
