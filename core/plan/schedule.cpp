// Goes through the expressions in order. An elementwise one or a window waits until a sum, a call
// or an output needs it, and is then computed in that one's kernel.
#include "core/plan/schedule.h"

#include <algorithm>

#include "core/plan/scheduler.h"

namespace mini {
namespace {

// A chain of this many expressions is stored, at a layer's top if one comes in time.
constexpr size_t kLongestNamed = 56;
constexpr size_t kLongestChain = 112;

}  // namespace

Scheduler::Scheduler(Formula& formula, std::vector<Step> given, std::vector<Buffer>& buffers)
    : formula_(formula),
      given_(std::move(given)),
      buffers_(buffers),
      drafts_(formula, buffers),
      uses_(formula.uses()) {
  for (int n = 0; n < std::ssize(uses_); ++n) {
    if (uses_[n] > 0) look_ahead(n);
  }
  for (int n = 0; n < std::ssize(uses_); ++n) {
    if (uses_[n] > 0) visit(n);
  }
}

void Scheduler::look_ahead(int n) {
  const Expr& e = expr(n);
  for (const int operand : e.in) {
    const std::shared_ptr<const Call>& call = expr(operand).call;
    if (call && call->takes != Call::Takes::nothing && !call->addend && uses_[operand] == 1 &&
        (e.verb == Verb::add || is_relu(e)))
      waiting_.insert(operand);
    if (call && call->sums == Call::Sums::masked_gradient && uses_[operand] == 1 &&
        e.verb == Verb::choose)
      waiting_.insert(operand);
  }
  if (e.verb != Verb::join) return;

  std::shared_ptr<Home>& open = newest_home_[{e.in[0], e.type}];
  const auto differs = [&](const std::vector<int>& parts) {
    const auto [a, b] = std::ranges::mismatch(parts, e.in);
    return a != parts.end() && b != e.in.end();
  };
  if (!open || differs(expr(open->join).in)) open = std::make_shared<Home>(Home{n});
  if (e.in.size() > expr(open->join).in.size()) open->join = n;
  homes_[n] = open;
}

void Scheduler::visit(int n) {
  const Expr e = expr(n);
  formula_.layer = e.layer;
  formula_.backward = e.backward;
  const auto detail = static_cast<int>(e.detail);
  switch (e.verb) {
    case Verb::step: drafts_.add(std::move(given_[detail])); return;
    case Verb::input:
      return drafts_.note_place(n, {detail, 0, e.dims[2], false, drafts_.written_at(detail)});
    case Verb::output: return output(e.in[0], detail);
    case Verb::view: return view(n);
    case Verb::join: return join(n);
    case Verb::pad: return pad(n);
    case Verb::total:
    case Verb::variance: return total(n);
    case Verb::sum:
    case Verb::squares:
    case Verb::tap_sums:
    case Verb::row_sum:
      if (!is_stored(n) && !absorb_moments(n) && !absorb_masked_sum(n)) place({.n = n});
      return;
    case Verb::winner: whole(n, drafts_.usual_type(n)); return;  // while its window is at hand
    case Verb::call:
      for (size_t i = 0; i < e.in.size(); ++i) whole(e.in[i], e.call->operands[i].type);
      if (!waiting_.contains(n)) launch(n);
      return;
    default:
      std::set<int> chain;
      follow(n, chain);
      if (chain.size() > (e.name >= 0 ? kLongestNamed : kLongestChain))
        drafts_.note_place(n, whole(n, drafts_.usual_type(n)));
  }
}

void Scheduler::follow(int n, std::set<int>& chain) const {
  if (!chain.insert(n).second || is_stored(n) || expr(n).verb > Verb::route) return;
  for (const int operand : expr(n).in) {
    if (is_window(expr(n).verb) || expr(operand).dims == expr(n).dims) follow(operand, chain);
  }
}

void Scheduler::output(int n, int buffer) {
  if (expr(n).name == buffer) whole(n, buffers_[buffer].format.type);
  if (drafts_.lies_in(n, buffer) && buffers_[buffer].key.empty()) return;
  const int earliest = std::max(drafts_.touched_at(buffer), drafts_.written_at(buffer) + 1);
  place({.n = n, .store = Place{buffer, 0, expr(n).dims[2]}, .earliest = earliest});
}

void Scheduler::view(int n) {
  const Expr e = expr(n);
  const int of = e.in[0];
  std::optional<Place> found = drafts_.place_of(of);
  const bool reshapes = count_of(e.dims) == count_of(expr(of).dims);
  const Type type = found && !found->bits ? drafts_.type_of(*found) : drafts_.usual_type(of);
  if (reshapes || !found || found->bits) found = whole(of, type);
  found->first += e.detail;
  found->early = false;
  if (reshapes) found->pitch = e.dims[2];
  drafts_.note_place(n, *found);
}

void Scheduler::join(int n) {
  Home& home = *homes_.at(n);
  const Expr e = expr(n);
  if (home.ready.empty())
    home.place = {drafts_.buffer_for(home.join, e.type), 0, expr(home.join).dims[2]};
  while (home.ready.size() < e.in.size()) {
    const int part = e.in[home.ready.size()];
    const int at = place({.n = part, .store = home.place});
    home.ready.push_back(std::max(at, home.ready.empty() ? 0 : home.ready.back()));
    home.place.first += expr(part).dims[2];
  }
  drafts_.note_place(n,
                     {home.place.buffer, 0, home.place.pitch, false, home.ready[e.in.size() - 1]});
}

void Scheduler::pad(int n) {
  const Expr e = expr(n);
  Place into{.buffer = drafts_.buffer_for(n, e.type),
             .pitch = e.dims[2],
             .zeros = e.dims[2] - expr(e.in[0]).dims[2]};
  into.ready = place({.n = e.in[0], .store = into});
  drafts_.note_place(n, into);
}

void Scheduler::total(int n) {
  const Expr& e = expr(n);
  int summed_at = 0;
  for (const int parts : e.in)
    summed_at = std::max(summed_at, drafts_.place_of(parts).value().ready);
  const auto [known, fresh] = totals_.try_emplace({summed_at, e.dims}, drafts_.size());
  if (fresh) drafts_[drafts_.add_kernel(e.dims, pass(), e.layer)].totals_of = summed_at;
  drafts_.emit_total(known->second, n);
}

// All of it in one buffer of this type, as a call takes it.
Place Scheduler::whole(int n, Type type) {
  if (expr(n).call && !is_stored(n)) launch(n);
  if (const std::optional<Place> found = drafts_.whole_place_of(n, type)) return *found;
  if (const Expr e = expr(n);
      e.verb == Verb::round && e.type == type && drafts_.usual_type(e.in[0]) == type)
    return whole(e.in[0], type);
  Place into{drafts_.buffer_for(n, type), 0, expr(n).dims[2]};
  const bool by_library = absorb(n, into.buffer) || absorb_gelu(n, into);
  into.ready = by_library ? drafts_.size() - 1 : place({.n = n, .store = into});
  return into;
}

// Gives the draft that took the job. With `only_merged` there may be none.
int Scheduler::place(Job job, bool only_merged) {
  job.pass = pass();
  if (!job.store && expr(job.n).verb == Verb::tap_sums) job.slot.admit(expr(job.n));
  std::set<Sided> seen;
  for (const Sided& need : job.needs(drafts_)) prepare(need, job, seen);

  const Placement placement = find_placement(drafts_, job);
  if (placement.draft == drafts_.size()) {
    if (only_merged) return -1;
    const Expr& e = expr(job.n);
    const bool own = e.backward == formula_.backward && e.verb < Verb::view;
    drafts_.add_kernel(expr(job.needs(drafts_)[0].first).dims, job.pass,
                       own ? e.layer : formula_.layer);
  }
  if (only_merged) job.store->buffer = drafts_.buffer_for(job.n, Type::f32);
  job.store ? drafts_.emit_store(placement.draft, job.n, *job.store, placement.loaded)
            : drafts_.emit_sum(placement.draft, job.n, placement.loaded);
  return placement.draft;
}

// Puts into memory whatever the job's kernel could not compute.
void Scheduler::prepare(Sided what, Job& job, std::set<Sided>& seen) {
  const int n = what.first;
  if (is_stored(n) || !seen.insert(what).second) return;
  const Expr e = expr(n);
  if (is_elementwise(e.verb)) {
    for (const int operand : e.in)
      expr(operand).dims == e.dims ? prepare({operand, what.second}, job, seen) : settle(operand);
  } else if (is_window(e.verb) && what.second == Side::main && job.takes_windows(drafts_) &&
             is_worth_computing(drafts_, n) && job.slot.admit(e)) {
    if (e.verb == Verb::weigh) whole(e.in[1], Type::f32);
    for (const int operand : WindowSlot::staged_by(e)) prepare({operand, Side::staged}, job, seen);
  } else if (!drafts_.keeper(n, drafts_.size())) {
    whole(n, drafts_.usual_type(n));
  }
}

// An operand that repeats is worked out beforehand, if some kernel can do that on the side.
void Scheduler::settle(int n) {
  const Expr e = expr(n);
  if (e.verb == Verb::constant || is_stored(n) || !settled_.insert(n).second) return;
  if (is_total(e.verb)) {
    drafts_.keep(n, drafts_.size());
  } else if (!is_elementwise(e.verb)) {
    whole(n, drafts_.usual_type(n));
  } else if (const std::optional<int> keeper = drafts_.keeper(n, drafts_.size());
             keeper && !is_test(e.verb)) {
    drafts_.emit_store(*keeper, n, {drafts_.buffer_for(n, Type::f32), 0, e.dims[2]}, {});
  } else if (count_of(e.dims) == 1 || place({.n = n, .store = Place{-1, 0, e.dims[2]}}, true) < 0) {
    for (const int operand : e.in) settle(operand);
  }
}

std::vector<Step> schedule(Formula& formula, std::vector<Step> given,
                           std::vector<Buffer>& buffers) {
  return Scheduler(formula, std::move(given), buffers).finish();
}

}  // namespace mini
