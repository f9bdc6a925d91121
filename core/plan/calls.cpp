// The steps of a schedule that call a library, and what each takes in from its neighbours.
#include <algorithm>

#include "core/formula/primitives.h"
#include "core/plan/scheduler.h"

namespace mini {

// A product with a bias can write GELU of its result as well, which backward then has both of.
bool Scheduler::absorb_gelu(int n, Place into) {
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
  into.ready = drafts_.size() - 1;
  drafts_.add_result(into.ready, into.buffer, expr(n).layer);
  drafts_.note_place(n, into);
  return true;
}

// The call that wrote all of it in this type, if one did.
std::optional<int> Scheduler::library_that_wrote(int n, Type type) const {
  const std::optional<Place> found = drafts_.whole_place_of(n, type);
  const bool is_call = found && found->ready >= 0 &&
                       std::any_cast<Call>(&drafts_[found->ready].step.constants) != nullptr;
  return is_call ? std::optional(found->ready) : std::nullopt;
}

bool Scheduler::sums_channels(int n, Verb verb) const {
  return n < std::ssize(uses_) && uses_[n] > 0 && expr(n).verb == verb && expr(n).detail == 0 &&
         expr(n).dims == Dims{1, 1, expr(expr(n).in[0]).dims[2]};
}

// Lets a call take the sums of its result, and those of the squares, which follow them.
bool Scheduler::absorb_moments(int n) {
  if (!sums_channels(n, Verb::sum) || !sums_channels(n + 1, Verb::squares) ||
      expr(n + 1).in != expr(n).in)
    return false;
  const Expr& stored = expr(expr(n).in[0]);
  const int called = stored.verb == Verb::round ? stored.in[0] : expr(n).in[0];
  const std::shared_ptr<const Call>& call = expr(called).call;
  const std::optional<int> draft = library_that_wrote(called, stored.type);
  if (!call || call->sums != Call::Sums::moments || call->bias || call->addend || !draft)
    return false;
  for (const int sum : {n, n + 1}) drafts_.add_sums(*draft, sum);
  return true;
}

// Lets a call take the gradient of a ReLU that a library took, and add up that of the bias.
bool Scheduler::absorb_masked_sum(int n) {
  const int masked = expr(n).in[0];
  const Expr e = expr(masked);
  if (!sums_channels(n, Verb::sum) || e.verb != Verb::choose || !is_constant(expr(e.in[2]), 0))
    return false;
  const Expr test = expr(e.in[0]);
  const Expr called = expr(e.in[1]);
  if (!called.call || called.call->sums != Call::Sums::masked_gradient || is_stored(e.in[1]) ||
      test.verb != Verb::less || test.dims != called.dims || !is_constant(expr(test.in[0]), 0) ||
      !is_relu(expr(test.in[1])) || !library_that_wrote(test.in[1], called.type))
    return false;
  Call what = *called.call;
  what.operands.push_back(what.result);
  launch(call(what, {term_of(called.in[0]), term_of(called.in[1]), term_of(test.in[1])}).number(),
         masked, drafts_.buffer_for(masked, called.type), {called.layer, e.layer});
  drafts_.add_sums(drafts_.size() - 1, n);
  return true;
}

void Scheduler::launch(int n) {
  const Expr& e = expr(n);
  const bool widened = e.call->widens() && !e.call->addend && drafts_.usual_type(n) == Type::f32;
  const Type type = widened ? Type::f32 : e.type;
  launch(with_epilogue_as_it_is(n, type), n, drafts_.buffer_for(n, type), {e.layer});
}

int Scheduler::with_epilogue_as_it_is(int n, Type type) {
  return type == expr(n).type ? n : with_epilogue(term_of(n), {}, {}, false, type).number();
}

// Runs the call, whose result is the expression `as`.
void Scheduler::launch(int called, int as, int buffer, std::set<int> layers) {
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
bool Scheduler::absorb(int n, int buffer) {
  const Type type = buffers_[buffer].format.type;
  const bool relu = is_relu(expr(n));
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

}  // namespace mini
