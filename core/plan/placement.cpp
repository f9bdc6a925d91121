#include "core/plan/placement.h"

#include <algorithm>

#include "core/plan/cut.h"

namespace mini {
namespace {

constexpr int kMostTried = 3;

// Beyond these a kernel runs out of registers.
constexpr size_t kMostInstructions = 128;
constexpr int64_t kMostSums = 4;

// The job as part of one draft, or of a new one.
class Trial {
 public:
  Trial(const Drafts& drafts, const Job& job, int at)
      : drafts_(drafts), job_(job), at_(at), draft_(at < drafts.size() ? &drafts[at] : nullptr) {
    for (const Sided& need : job.needs(drafts)) cut_.want(value(need, false));
  }

  Placement solve() {
    Placement placement{at_, {}, cut_.solve()};
    for (const auto& [what, number] : values_) {
      if (cut_.is_loaded(number)) placement.loaded.insert(what);
    }
    return placement;
  }

  // Of anything that the job could load or compute.
  std::set<int> holders() const {
    std::set<int> all;
    for (const auto& entry : values_) {
      const std::vector<int>& some = drafts_.holders(entry.first.first);
      all.insert(some.end() - std::min<int64_t>(std::ssize(some), kMostTried), some.end());
    }
    return all;
  }

 private:
  int64_t cost_of_loading(Sided what) const {
    const int n = what.first;
    const int64_t count = count_of(drafts_.expr(n).dims);
    if (draft_ != nullptr && draft_->held.contains(what)) return 0;
    if (const std::optional<Place> place = drafts_.place_of(n, at_))
      return count * (place->bits ? 1 : 8 * size_of(drafts_.type_of(*place)));
    return drafts_.keeper(n, at_) ? 2 * count * drafts_.kept_bits(n) : Cut::kNever;
  }

  // Of an operand that repeats. It costs nothing to speak of.
  bool is_ready(int n) {
    if (const auto known = ready_.find(n); known != ready_.end()) return known->second;
    const Expr& expr = drafts_.expr(n);
    const auto ready = [&](int operand) { return is_ready(operand); };
    return ready_[n] = drafts_.place_of(n, at_) ||
                       (is_elementwise(expr.verb) ? std::ranges::all_of(expr.in, ready)
                                                  : drafts_.keeper(n, at_).has_value());
  }

  bool takes_window(Sided what) const {
    const Expr& expr = drafts_.expr(what.first);
    if (what.second == Side::staged || job_.slot.is_empty() || !WindowSlot(job_.slot).admit(expr) ||
        !is_worth_computing(drafts_, what.first))
      return false;
    if (expr.verb == Verb::weigh) {
      const std::optional<Place> weights = drafts_.whole_place_of(expr.in[1], Type::f32);
      if (!weights || weights->ready >= at_) return false;
    }
    return draft_ == nullptr || (!draft_->slot.is_empty() && WindowSlot(draft_->slot).admit(expr));
  }

  // What is stored may be computed again, but only from what is stored just before it.
  int value(Sided what, bool behind_stored) {
    if (const auto known = values_.find(what); known != values_.end()) return known->second;
    const Expr& expr = drafts_.expr(what.first);
    const int64_t cost = cost_of_loading(what);
    const int number = values_[what] = cut_.add(cost);
    const bool stored = drafts_.place_of(what.first, at_).has_value();

    std::vector<Sided> operands;
    bool computable = cost > 0 && !(stored && behind_stored);
    if (computable && is_window(expr.verb) && takes_window(what)) {
      for (const int operand : WindowSlot::staged_by(expr))
        operands.emplace_back(operand, Side::staged);
    } else {
      computable &= is_elementwise(expr.verb);
      for (const int operand : expr.in) {
        if (drafts_.expr(operand).dims == expr.dims) {
          operands.emplace_back(operand, what.second);
        } else {
          computable = computable && is_ready(operand);
        }
      }
    }

    if (!computable) cut_.not_computable(number);
    for (size_t i = 0; computable && i < operands.size(); ++i)
      cut_.computed_from(number, value(operands[i], behind_stored || stored));
    return number;
  }

  const Drafts& drafts_;
  const Job& job_;
  int at_;
  const Draft* draft_;
  Cut cut_;
  std::map<Sided, int> values_;
  std::map<int, bool> ready_;
};

bool has_room_for(const Drafts& drafts, int at, const Job& job) {
  const Draft& draft = drafts[at];
  if (!draft.kernel || at < job.earliest || draft.step.pass != job.pass) return false;
  const Kernel& kernel = *draft.kernel;
  if (kernel.domain != drafts.expr(job.needs(drafts)[0].first).dims ||
      kernel.code.size() + kernel.staged.size() > kMostInstructions)
    return false;
  if (job.store) return true;

  const Expr& sum = drafts.expr(job.n);
  const auto is_sum = [](Verb verb) { return is_partial(verb) || verb == Verb::row_sum; };
  const auto sums = [&](auto kind) {
    return std::ranges::count_if(kernel.code, kind, &Instruction::verb);
  };
  if (draft.totals_of >= 0 || (kernel.window && !job.takes_windows(drafts)) ||
      sums(is_partial) >= kMostSums || sums(is_sum) >= 2 * kMostSums)
    return false;
  if (sum.verb == Verb::tap_sums) return kernel.window && WindowSlot(draft.slot).admit(sum);
  const bool both_ways =
      sum.verb == Verb::row_sum ? kernel.has(is_partial) : kernel.find(Verb::row_sum) != nullptr;
  return !both_ways || kernel.domain[2] <= kWidestHeldRow;
}

}  // namespace

std::vector<Sided> Job::needs(const Drafts& drafts) const {
  const Expr& expr = drafts.expr(n);
  if (store) return {{n, Side::main}};
  if (expr.verb == Verb::tap_sums) return {{expr.in[1], Side::main}, {expr.in[0], Side::staged}};
  return {{expr.in[0], Side::main}};
}

// A kernel with a window sums over all of its rows, or not at all.
bool Job::takes_windows(const Drafts& drafts) const {
  const Expr& expr = drafts.expr(n);
  return store || expr.verb == Verb::tap_sums || (expr.verb != Verb::row_sum && expr.dims[0] == 1);
}

bool is_worth_computing(const Drafts& drafts, int window) {
  const Expr& expr = drafts.expr(window);
  return drafts.holders(window).empty() || (expr.window.transposed && expr.verb != Verb::weigh &&
                                            expr.window.v.stride * expr.window.h.stride > 1);
}

Placement find_placement(const Drafts& drafts, const Job& job) {
  Trial alone(drafts, job, drafts.size());
  Placement best = alone.solve();
  MINI_CHECK(best.bits_moved < Cut::kNever);

  // Small jobs share a kernel although they share nothing else, since a launch costs more than they
  // do.
  constexpr int64_t kSmall = 8192;
  constexpr int kFarthest = 256;
  const Dims dims = drafts.expr(job.n).dims;
  const int reach = count_of(dims) == 1                              ? kFarthest
                    : count_of(dims) == dims[2] && dims[2] <= kSmall ? 1
                                                                     : 0;
  std::set<int> candidates = alone.holders();
  for (int at = std::max(drafts.size() - reach, 0); at < drafts.size(); ++at) candidates.insert(at);

  int tried = 0;
  for (auto at = candidates.rbegin(); at != candidates.rend() && tried < kMostTried; ++at) {
    if (!has_room_for(drafts, *at, job)) continue;
    ++tried;
    Placement merged = Trial(drafts, job, *at).solve();
    if (merged.bits_moved < best.bits_moved + (best.draft == drafts.size() ? 1 : 0))
      best = std::move(merged);
  }
  return best;
}

}  // namespace mini
