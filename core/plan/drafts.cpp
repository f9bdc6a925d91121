#include "core/plan/drafts.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {
namespace {

template <class Item>
const std::vector<Item>& list_at(const std::map<int, std::vector<Item>>& map, int key) {
  static const std::vector<Item> kNone;
  const auto found = map.find(key);
  return found == map.end() ? kNone : found->second;
}

int draft_at(const std::map<int, int>& map, int key) {
  const auto found = map.find(key);
  return found == map.end() ? -1 : found->second;
}

bool writes(Verb verb) { return verb == Verb::output || verb == Verb::row_sum || is_partial(verb); }

const char* label_of(const Kernel& kernel) {
  if (kernel.has(is_total)) return "totals";
  if (kernel.find(Verb::output) == nullptr) return "sums";
  if (kernel.find(Verb::input) == nullptr && !kernel.window) return "fill";
  const auto moves = [](const Instruction& i) { return i.is_access() || i.verb == Verb::round; };
  return std::ranges::all_of(kernel.code, moves) ? "copy" : "";
}

}  // namespace

bool WindowSlot::admit(const Expr& expr) {
  if (!is_empty() && (window_ != expr.window || staged_ != staged_by(expr))) return false;
  // A thread cannot hold both the weights of a large window and their gradient.
  const bool second = !is_empty() && (tap_sums_ || expr.verb == Verb::tap_sums);
  if (second && expr.window.taps() > 25) return false;
  if (expr.verb == Verb::tap_sums) {
    if (std::exchange(tap_sums_, true)) return false;
  } else {
    const std::pair result(expr.verb == Verb::winner ? Verb::largest : expr.verb, expr.in.back());
    if (result_.value_or(result) != result) return false;
    result_ = result;
  }
  window_ = expr.window;
  staged_ = staged_by(expr);
  return true;
}

int Drafts::add(Step step) {
  for (const Argument& argument : step.arguments)
    touch(argument.operand.buffer, size(), argument.access != Access::read || step.contract);
  drafts_.push_back({std::move(step)});
  return size() - 1;
}

void Drafts::add_result(int draft, int buffer, int layer) {
  Step& step = drafts_[draft].step;
  const Slot top = {Role::top, step.arguments.back().slot.index + 1};
  step.arguments.push_back({top, {buffer, buffers_[buffer].format}, Access::write});
  step.layers.insert(layer);
  touch(buffer, draft, true);
}

void Drafts::add_sums(int draft, int n) {
  const int64_t channels = expr(n).dims[2];
  const int buffer = buffer_for(n, Type::u8);
  buffers_[buffer].content.name = "partial sums";
  buffers_[buffer].format.shape = {kPartialsHeader + 4 * channels * most_parts_of_a_call(channels)};
  add_result(draft, buffer, expr(n).layer);
  std::any_cast<Call&>(drafts_[draft].step.constants).summed = true;
  note_place(n, {.buffer = buffer, .pitch = channels, .ready = draft});
}

int Drafts::add_kernel(const Dims& domain, Pass pass, int layer) {
  drafts_.push_back(
      {{.pass = pass, .node = layer, .op = find_op("kernel"), .layers = {layer}}, Kernel{domain}});
  return size() - 1;
}

void Drafts::touch(int buffer, int draft, bool writes) {
  touched_at_[buffer] = std::max(touched_at(buffer), draft);
  if (writes) written_at_[buffer] = std::max(written_at(buffer), draft);
}

int Drafts::written_at(int buffer) const { return draft_at(written_at_, buffer); }
int Drafts::touched_at(int buffer) const { return draft_at(touched_at_, buffer); }
const std::vector<int>& Drafts::holders(int n) const { return list_at(holders_, n); }

std::optional<Place> Drafts::place_of(int n, int before) const {
  std::optional<Place> best;
  for (const Place& place : list_at(places_, n)) {
    if (place.ready - (place.early ? 1 : 0) < before &&
        (!best || size_of(type_of(place)) >= size_of(type_of(*best))))
      best = place;
  }
  return best;
}

std::optional<Place> Drafts::whole_place_of(int n, Type type) const {
  for (const Place& place : list_at(places_, n)) {
    if (type_of(place) == type && !place.bits && place.pitch == expr(n).dims[2]) return place;
  }
  return std::nullopt;
}

bool Drafts::lies_in(int n, int buffer) const {
  return std::ranges::count(list_at(places_, n), buffer, &Place::buffer) > 0;
}

Type Drafts::usual_type(int n) const {
  const Expr& e = expr(n);
  return e.name >= 0 ? buffers_[e.name].format.type : is_window(e.verb) ? e.window.type : e.type;
}

int Drafts::buffer_for(int n, Type type) {
  const Expr& e = expr(n);
  Buffer buffer;
  buffer.content.name = "an intermediate value";
  buffer.format.shape = {e.dims[0], e.dims[1], e.dims[2]};
  if (const int name = e.name < 0 && e.verb == Verb::round ? expr(e.in[0]).name : e.name;
      name >= 0) {
    const Buffer& named = buffers_[name];
    if (named.format.type == type && name == e.name && taken_.insert(name).second) return name;
    buffer.content = named.content;
    buffer.format = named.format;
    if (name != e.name) buffer.writer = named.writer;
  }
  buffer.format.type = type;
  buffers_.push_back(std::move(buffer));
  return static_cast<int>(buffers_.size()) - 1;
}

bool Drafts::can_test(const Draft& draft, int n) const {
  const Expr& e = expr(n);
  return draft.held.contains({n, Side::main}) || e.verb == Verb::constant ||
         (is_test(e.verb) && std::ranges::all_of(e.in, [&](int m) { return can_test(draft, m); }));
}

// A test takes one bit, and can be added to any kernel that has its operands.
std::optional<int> Drafts::keeper(int n, int before) const {
  const Expr& e = expr(n);
  const bool in_bits = kept_bits(n) == 1;
  int tested = n;
  while (in_bits && is_test(expr(tested).verb))
    tested = expr(tested).in[expr(expr(tested).in[0]).verb == Verb::constant ? 1 : 0];
  for (const int i : holders(tested)) {
    const Draft& draft = drafts_[i];
    if (i >= before || draft.kernel->domain != e.dims) continue;
    if (in_bits ? draft.slot.is_empty() && draft.totals_of < 0 && can_test(draft, n)
                : draft.held.contains({n, Side::main}))
      return i;
  }
  return std::nullopt;
}

int Drafts::kept_bits(int n) const {
  return is_test(expr(n).verb) && expr(n).dims[2] % 8 == 0 ? 1 : 8 * size_of(usual_type(n));
}

Place Drafts::keep(int n, int before) {
  const std::optional<int> draft = keeper(n, before);
  MINI_CHECK(draft.has_value());
  Place place{.pitch = expr(n).dims[2], .bits = kept_bits(n) == 1, .ready = *draft};
  if (place.bits) {
    place.buffer = static_cast<int>(buffers_.size());
    Buffer& mask = buffers_.emplace_back();
    mask.content.name = "a mask";
    mask.format = {{count_of(expr(n).dims) / 8}, Type::u8};
  } else {
    place.buffer = buffer_for(n, usual_type(n));
  }
  emit_store(*draft, n, place, {});
  return place;
}

int Drafts::push(int draft, Sided what, Instruction instruction) {
  Draft& d = drafts_[draft];
  for (const int buffer : instruction.arguments) touch(buffer, draft, writes(instruction.verb));
  std::vector<Instruction>& code = what.second == Side::main ? d.kernel->code : d.kernel->staged;
  code.push_back(std::move(instruction));
  const int number = static_cast<int>(code.size()) - 1;
  if (what.first < 0) return number;

  const Expr& e = expr(what.first);
  if (e.verb != Verb::constant) holders_[what.first].push_back(draft);
  if (code.back().verb != Verb::input && e.verb != Verb::constant &&
      e.backward == (d.step.pass == Pass::backward))
    d.step.layers.insert(e.layer);
  return d.held[what] = number;
}

int Drafts::emit_load(int draft, Sided what) {
  const std::optional<Place> found = place_of(what.first, draft);
  const Place place = found ? *found : keep(what.first, draft);
  return push(draft, what,
              {.verb = Verb::input,
               .dims = expr(what.first).dims,
               .type = type_of(place),
               .arguments = {place.buffer},
               .first = place.first,
               .pitch = place.pitch,
               .bits = place.bits});
}

void Drafts::stage(int draft, const Expr& of, const std::set<Sided>& loaded) {
  Draft& d = drafts_[draft];
  MINI_CHECK(d.slot.admit(of));
  if (std::exchange(d.kernel->window, of.window)) return;
  for (const int operand : WindowSlot::staged_by(of))
    d.kernel->tiles.push_back(emit(draft, {operand, Side::staged}, loaded));
}

int Drafts::emit(int draft, Sided what, const std::set<Sided>& loaded) {
  Draft& d = drafts_[draft];
  if (const auto found = d.held.find(what); found != d.held.end()) return found->second;
  const auto [n, side] = what;
  const Expr& e = expr(n);

  Dims domain = d.kernel->domain;
  if (const std::optional<Sliding>& window = d.kernel->window; window && side == Side::staged)
    domain[1] = int64_t{window->v.from} * window->h.from;
  if (e.dims == domain
          ? loaded.contains(what)
          : e.verb != Verb::constant && (place_of(n, draft) || !is_elementwise(e.verb)))
    return emit_load(draft, what);

  Instruction instruction{e.verb, e.dims, {}, e.detail, e.type};
  if (is_window(e.verb)) {
    stage(draft, e, loaded);
    if (const auto w = whole_place_of(e.in.back(), Type::f32); w && e.verb == Verb::weigh)
      instruction.arguments = {w->buffer};
    return push(draft, what, instruction);
  }
  for (const int operand : e.in) instruction.in.push_back(emit(draft, {operand, side}, loaded));
  if (e.verb == Verb::round) {
    const Instruction& of =
        (side == Side::main ? d.kernel->code : d.kernel->staged)[instruction.in[0]];
    if (of.verb == Verb::input && of.type == e.type) instruction.verb = Verb::spread;
  }
  return push(draft, what, instruction);
}

void Drafts::emit_store(int draft, int n, Place place, const std::set<Sided>& loaded) {
  int value = emit(draft, {n, Side::main}, loaded);
  if (const Instruction& last = drafts_[draft].kernel->code[value];
      last.verb == Verb::round && last.type == type_of(place))
    value = last.in[0];
  push(draft, {-1, Side::main},
       {.verb = Verb::output,
        .dims = expr(n).dims,
        .in = {value},
        .type = type_of(place),
        .arguments = {place.buffer},
        .first = place.first,
        .pitch = place.pitch,
        .zeros = place.zeros,
        .bits = place.bits});
  place.ready = draft;
  if (!buffers_[place.buffer].key.empty()) return;
  note_place(n, place);
  if (const Expr& e = expr(n);
      e.verb == Verb::round && e.type == type_of(place) && usual_type(e.in[0]) == e.type)
    note_place(e.in[0], place);
}

// The size of the partial sums is known only once the kernel is whole.
void Drafts::emit_sum(int draft, int n, const std::set<Sided>& loaded) {
  const Expr& e = expr(n);
  if (e.verb == Verb::tap_sums) stage(draft, e, loaded);
  const int value = emit(draft, {e.in.back(), Side::main}, loaded);
  const int buffer = buffer_for(n, e.verb == Verb::row_sum ? Type::f32 : Type::u8);
  push(draft, {n, Side::main},
       {.verb = e.verb,
        .dims = e.dims,
        .in = {value},
        .arguments = {buffer},
        .wide = e.detail != 0});
  drafts_[draft].held.erase({n, Side::main});
  const bool early = e.verb == Verb::row_sum && drafts_[draft].kernel->domain[2] <= kWidestHeldRow;
  note_place(n, {.buffer = buffer, .pitch = e.dims[2], .ready = draft, .early = early});
}

void Drafts::emit_total(int draft, int n) {
  const Expr& e = expr(n);
  Instruction total{.verb = e.verb, .dims = e.dims, .detail = e.detail};
  total.wide = expr(e.in[0]).detail != 0;
  for (const int parts : e.in) total.arguments.push_back(places_.at(parts)[0].buffer);
  push(draft, {n, Side::main}, total);
}

// Several kernels may each fill some channels of one buffer. Only the last leaves it fit to read.
void Drafts::bind(Draft& draft, std::set<int>& begun) {
  Kernel& kernel = *draft.kernel;
  kernel.lay_out();
  std::vector<Argument>& arguments = draft.step.arguments;
  std::map<int, int> numbers;
  for (std::vector<Instruction>* code : {&kernel.staged, &kernel.code}) {
    for (Instruction& instruction : *code) {
      for (int& argument : instruction.arguments) {
        const int id = argument;
        Buffer& buffer = buffers_[id];
        if (is_partial(instruction.verb)) {
          buffer.content.name = "partial sums";
          buffer.format.shape = {kernel.partials_bytes(instruction)};
        }
        const auto [number, fresh] = numbers.try_emplace(id, static_cast<int>(arguments.size()));
        if (fresh) arguments.push_back({{Role::bottom, number->second}, {id, buffer.format}});
        argument = number->second;
        if (!writes(instruction.verb) || arguments[argument].access != Access::read) continue;
        arguments[argument].access =
            fresh && begun.insert(id).second ? Access::write : Access::update;
        arguments[argument].wanted = &drafts_[written_at(id)] == &draft;
      }
    }
  }
  draft.step.name = label_of(kernel);
  draft.step.constants = std::move(kernel);
}

std::vector<Step> Drafts::finish() {
  std::vector<Step> steps;
  std::set<int> begun;
  for (Draft& draft : drafts_) {
    if (draft.kernel) bind(draft, begun);
    steps.push_back(std::move(draft.step));
  }
  return steps;
}

}  // namespace mini
