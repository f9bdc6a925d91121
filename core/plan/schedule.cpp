// Goes through the expressions in order. An elementwise one or a window waits until a sum, a call
// or an output needs it, and is then computed in that one's kernel.
#include "core/plan/schedule.h"

#include <algorithm>

#include "core/formula/primitives.h"
#include "core/plan/placement.h"

namespace mini {
namespace {

// A chain of this many expressions is stored, at a layer's top if one comes in time.
constexpr size_t kLongestNamed = 56;
constexpr size_t kLongestChain = 112;

bool is_relu(const Formula& formula, const Expr& expr) {
  return expr.verb == Verb::larger && is_constant(formula.exprs[expr.in[1]], 0);
}

class Scheduler {
 public:
  Scheduler(Formula& formula, std::vector<Step> given, std::vector<Buffer>& buffers)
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

  std::vector<Step> finish() { return drafts_.finish(); }

 private:
  // The buffer that a join shares with those that it starts with.
  struct Home {
    int join = -1;  // the longest
    Place place;
    std::vector<int> ready;  // after each part
  };

  const Expr& expr(int n) const { return formula_.exprs[n]; }
  bool is_stored(int n) const { return drafts_.place_of(n).has_value(); }
  Pass pass() const { return formula_.backward ? Pass::backward : Pass::forward; }

  void look_ahead(int n) {
    const Expr& e = expr(n);
    for (const int operand : e.in) {
      const std::shared_ptr<const Call>& call = expr(operand).call;
      if (call && call->takes != Call::Takes::nothing && !call->addend && uses_[operand] == 1 &&
          (e.verb == Verb::add || is_relu(formula_, e)))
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

  void visit(int n) {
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
      case Verb::row_sum: place({.n = n}); return;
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

  void follow(int n, std::set<int>& chain) const {
    if (!chain.insert(n).second || is_stored(n) || expr(n).verb > Verb::route) return;
    for (const int operand : expr(n).in) {
      if (is_window(expr(n).verb) || expr(operand).dims == expr(n).dims) follow(operand, chain);
    }
  }

  void output(int n, int buffer) {
    if (expr(n).name == buffer) whole(n, buffers_[buffer].format.type);
    if (drafts_.lies_in(n, buffer) && buffers_[buffer].key.empty()) return;
    const int earliest = std::max(drafts_.touched_at(buffer), drafts_.written_at(buffer) + 1);
    place({.n = n, .store = Place{buffer, 0, expr(n).dims[2]}, .earliest = earliest});
  }

  void view(int n) {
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

  void join(int n) {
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
    drafts_.note_place(
        n, {home.place.buffer, 0, home.place.pitch, false, home.ready[e.in.size() - 1]});
  }

  void pad(int n) {
    const Expr e = expr(n);
    Place into{.buffer = drafts_.buffer_for(n, e.type),
               .pitch = e.dims[2],
               .zeros = e.dims[2] - expr(e.in[0]).dims[2]};
    into.ready = place({.n = e.in[0], .store = into});
    drafts_.note_place(n, into);
  }

  void total(int n) {
    const Expr& e = expr(n);
    int summed_at = 0;
    for (const int parts : e.in) summed_at = std::max(summed_at, drafts_.holders(parts)[0]);
    const auto [known, fresh] = totals_.try_emplace({summed_at, e.dims}, drafts_.size());
    if (fresh) drafts_[drafts_.add_kernel(e.dims, pass(), e.layer)].totals_of = summed_at;
    drafts_.emit_total(known->second, n);
  }

  // All of it in one buffer of this type, as a call takes it.
  Place whole(int n, Type type) {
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

  // A product with a bias can write GELU of its result as well, which backward then has both of.
  bool absorb_gelu(int n, Place into) {
    const Type type = drafts_.type_of(into);
    if (expr(n).verb != Verb::gelu || !is_narrow(type)) return false;
    const int sum = expr(n).in[0];
    if (expr(sum).verb != Verb::add || is_stored(sum) || drafts_.usual_type(sum) != type)
      return false;
    const int product = expr(sum).in[0];
    const Dims bias = expr(expr(sum).in[1]).dims;
    if (!waiting_.contains(product) || !expr(product).call->widens() || bias[0] * bias[1] > 1 ||
        !absorb(sum, drafts_.buffer_for(sum, type)))
      return false;
    into.ready = drafts_.add_result(into.buffer, expr(n).layer);
    drafts_.note_place(n, into);
    return true;
  }

  void launch(int n) {
    const Expr& e = expr(n);
    const bool widened = e.call->widens() && !e.call->addend && drafts_.usual_type(n) == Type::f32;
    const Type type = widened ? Type::f32 : e.type;
    launch(with_epilogue_as_it_is(n, type), n, drafts_.buffer_for(n, type), {e.layer});
  }

  int with_epilogue_as_it_is(int n, Type type) {
    return type == expr(n).type ? n : with_epilogue(term_of(n), {}, {}, false, type).number();
  }

  // Runs the call, whose result is the expression `as`.
  void launch(int called, int as, int buffer, std::set<int> layers) {
    const Expr e = expr(called);
    Step step{.name = e.call->label,
              .pass = pass(),
              .node = *layers.begin(),
              .op = find_op(e.call->op),
              .constants = *e.call,
              .flops = e.call->flops,
              .layers = std::move(layers)};
    for (int i = 0; i < std::ssize(e.in); ++i) {
      const Format& format = e.call->operands[i];
      step.arguments.push_back({{Role::bottom, i}, {whole(e.in[i], format.type).buffer, format}});
    }
    step.arguments.push_back({{Role::top, 0}, {buffer, buffers_[buffer].format}, Access::write});
    drafts_.note_place(as, {buffer, 0, expr(as).dims[2], false, drafts_.add(std::move(step))});
  }

  // Lets a library add a bias and another tensor to its result, and take the ReLU.
  bool absorb(int n, int buffer) {
    const Type type = buffers_[buffer].format.type;
    const bool relu = is_relu(formula_, expr(n));
    const Dims dims = expr(n).dims;
    std::set<int> layers = {expr(n).layer};
    std::vector<int> wide;
    std::optional<Term> bias;
    for (std::vector<int> open = {relu ? expr(n).in[0] : n}; !open.empty();) {
      const int m = open.back();
      const Expr e = expr(m);
      open.pop_back();
      if (e.verb == Verb::add && e.dims == dims && !is_stored(m) && drafts_.holders(m).empty() &&
          (m == n || (m < std::ssize(uses_) && uses_[m] == 1))) {
        open.insert(open.end(), e.in.begin(), e.in.end());
        layers.insert(e.layer);
      } else if (e.dims[0] * e.dims[1] == 1 && !waiting_.contains(m)) {
        bias = bias ? *bias + term_of(m) : term_of(m);
      } else {
        wide.push_back(m);
      }
    }

    const auto takes = [&](int m) {
      return waiting_.contains(m) && !is_stored(m) ? expr(m).call->takes : Call::Takes::nothing;
    };
    std::ranges::stable_sort(wide, std::greater(), takes);
    const auto differs = [&](int m) { return expr(m).dims != dims; };
    if (wide.empty() || wide.size() > static_cast<size_t>(takes(wide[0])) ||
        std::ranges::any_of(wide, differs) ||
        (type != expr(wide[0]).type && (type != Type::f32 || !expr(wide[0]).call->widens())))
      return false;

    std::optional<Term> addend;
    if (wide.size() == 2) {
      const int m = wide[1];
      if (expr(m).call ? expr(m).type != type : !drafts_.whole_place_of(m, type)) return false;
      addend = term_of(m);
    }
    layers.insert(expr(wide[0]).layer);
    launch(with_epilogue(term_of(wide[0]), bias, addend, relu, type).number(), n, buffer, layers);
    return true;
  }

  // Gives the draft that took the job. With `only_merged` there may be none.
  int place(Job job, bool only_merged = false) {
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
  void prepare(Sided what, Job& job, std::set<Sided>& seen) {
    const int n = what.first;
    if (is_stored(n) || !seen.insert(what).second) return;
    const Expr e = expr(n);
    if (is_elementwise(e.verb)) {
      for (const int operand : e.in)
        expr(operand).dims == e.dims ? prepare({operand, what.second}, job, seen) : settle(operand);
    } else if (is_window(e.verb) && what.second == Side::main && job.takes_windows(drafts_) &&
               is_worth_computing(drafts_, n) && job.slot.admit(e)) {
      if (e.verb == Verb::weigh) whole(e.in[1], Type::f32);
      for (const int operand : WindowSlot::staged_by(e))
        prepare({operand, Side::staged}, job, seen);
    } else if (!drafts_.keeper(n, drafts_.size())) {
      whole(n, drafts_.usual_type(n));
    }
  }

  // An operand that repeats is worked out beforehand, if some kernel can do that on the side.
  void settle(int n) {
    const Expr e = expr(n);
    if (e.verb == Verb::constant || is_stored(n) || !settled_.insert(n).second) return;
    if (is_total(e.verb)) {
      drafts_.keep(n, drafts_.size());
    } else if (!is_elementwise(e.verb)) {
      whole(n, drafts_.usual_type(n));
    } else if (const std::optional<int> keeper = drafts_.keeper(n, drafts_.size());
               keeper && !is_test(e.verb)) {
      drafts_.emit_store(*keeper, n, {drafts_.buffer_for(n, Type::f32), 0, e.dims[2]}, {});
    } else if (count_of(e.dims) == 1 ||
               place({.n = n, .store = Place{-1, 0, e.dims[2]}}, true) < 0) {
      for (const int operand : e.in) settle(operand);
    }
  }

  Formula& formula_;
  std::vector<Step> given_;
  std::vector<Buffer>& buffers_;
  Drafts drafts_;
  std::vector<int> uses_;
  std::set<int> waiting_;  // calls whose only use may become their epilogue
  std::set<int> settled_;
  std::map<int, std::shared_ptr<Home>> homes_;                         // by join
  std::map<std::pair<int, Type>, std::shared_ptr<Home>> newest_home_;  // by first part
  std::map<std::pair<int, Dims>, int> totals_;                         // by the draft that sums
};

}  // namespace

std::vector<Step> schedule(Formula& formula, std::vector<Step> given,
                           std::vector<Buffer>& buffers) {
  return Scheduler(formula, std::move(given), buffers).finish();
}

}  // namespace mini
