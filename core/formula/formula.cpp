#include "core/formula/formula.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {
namespace {

thread_local Formula* newest = nullptr;

[[noreturn]] void mismatch(const char* what, const Dims& a, const Dims& b) {
  throw Error({.code = Code::layer_invalid,
               .message = cat("a term of the sizes ", Shape{a[0], a[1], a[2]}, " cannot ", what,
                              ' ', Shape{b[0], b[1], b[2]}),
               .help = "a term repeats only along a size of 1: give it other sizes with as()"});
}

bool fits_in(const Dims& part, const Dims& whole) {
  return std::ranges::equal(part, whole, [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

Dims covering(const Dims& a, const Dims& b) {
  const Dims both = {std::max(a[0], b[0]), std::max(a[1], b[1]), std::max(a[2], b[2])};
  if (!fits_in(a, both) || !fits_in(b, both)) mismatch("meet one of", a, b);
  return both;
}

}  // namespace

Dims dims_of(const Format& format) {
  const Shape& shape = format.shape;
  if (shape.rank() < 2) return {1, 1, shape.count()};
  if (format.lies_as(Layout::channels_last)) return {shape[0], shape.count(2), shape[1]};
  return {shape[0], shape[1], shape.count(2)};
}

bool is_constant(const Expr& expr, float value) {
  return expr.verb == Verb::constant && bits_as<float>(static_cast<uint32_t>(expr.detail)) == value;
}

Formula::Formula() : outer_(std::exchange(newest, this)) {}

Formula::~Formula() { newest = outer_; }

Formula& Formula::current() {
  if (newest != nullptr) return *newest;
  throw Error({.code = Code::layer_invalid,
               .message = "the layer makes a Term where none is recorded",
               .help = "declare formulas() in setup(), and make terms only in forward() and "
                       "backward()"});
}

Term Formula::add(const Operation& operation) {
  const auto [place, fresh] = known_.try_emplace(operation, static_cast<int>(exprs.size()));
  return fresh ? append(operation) : term_of(place->second);
}

Term Formula::append(const Operation& operation, std::shared_ptr<const Call> call) {
  exprs.push_back({operation, std::move(call), layer, backward});
  return term_of(static_cast<int>(exprs.size()) - 1);
}

Term Formula::elementwise(Verb verb, std::vector<Term> operands) {
  if (verb == Verb::add || verb == Verb::multiply) {
    std::ranges::sort(operands, {},
                      [](Term x) { return std::pair(-count_of(x.dims()), x.number()); });
    for (const int i : {0, 1}) {
      if (is_constant((*this)[operands[i]], verb == Verb::add ? 0 : 1)) return operands[1 - i];
    }
    if (verb == Verb::multiply) return product(operands[0], operands[1]);
  }
  if (verb == Verb::choose && is_constant((*this)[operands[2]], 0)) {
    if (const std::optional<Term> moved = route_masked(operands[0], operands[1])) return *moved;
  }
  Operation operation{verb};
  for (const Term x : operands) {
    operation.dims = covering(operation.dims, x.dims());
    operation.in.push_back(x.number());
  }
  return add(operation);
}

// Factors that repeat are multiplied with each other first. `a` is the larger.
Term Formula::product(Term a, Term b) {
  const Expr first = (*this)[a];
  if (first.verb == Verb::multiply && exprs[first.in[0]].dims == first.dims &&
      count_of(covering(exprs[first.in[1]].dims, b.dims())) < count_of(first.dims))
    return term_of(first.in[0]) * (term_of(first.in[1]) * b);
  return add({Verb::multiply, covering(a.dims(), b.dims()), {a.number(), b.number()}});
}

// A maximum passes a gradient only to an element that equals it. So whether that element is above a
// constant can be asked of the maximum, and the elements need not be kept.
std::optional<Term> Formula::route_masked(Term test, Term routed) {
  const Expr asked = (*this)[test];
  Operation route = (*this)[routed];
  if (asked.verb != Verb::less || exprs[asked.in[0]].verb != Verb::constant ||
      route.verb != Verb::route)
    return std::nullopt;
  Operation largest = exprs[route.in[1]];
  if (largest.verb != Verb::winner || largest.in[0] != asked.in[1]) return std::nullopt;
  largest.verb = Verb::largest;
  route.in[0] = choose(term_of(asked.in[0]) < add(largest), term_of(route.in[0]), 0).number();
  return add(route);
}

Term Formula::spread(Term x, const Dims& dims) {
  if (!fits_in(x.dims(), dims)) mismatch("fill", x.dims(), dims);
  return x.dims() == dims ? x : add({Verb::spread, dims, {x.number()}});
}

// Splits a product into what varies within a sum to these sizes, and what does not.
std::pair<Term, Term> Formula::factor(Term x, const Dims& dims, int depth) {
  const Expr expr = (*this)[x];
  if (fits_in(expr.dims, dims)) return {1, x};
  if (expr.verb != Verb::multiply || depth == 0) return {x, 1};
  const auto [a, of_a] = factor(term_of(expr.in[0]), dims, depth - 1);
  const auto [b, of_b] = factor(term_of(expr.in[1]), dims, depth - 1);
  return {a * b, of_a * of_b};
}

// Kernels sum over the pixels, over the samples and the pixels, or over the channels. Any other sum
// is made of those.
Term Formula::sum(Term x, const Dims& dims, int64_t divisor) {
  const auto [n, p, c] = x.dims();
  if (!fits_in(dims, x.dims())) mismatch("be summed to", x.dims(), dims);
  if (dims == x.dims()) return x * (1 / static_cast<float>(divisor));
  if (dims[2] < c) {
    const Term rows = dims[1] == 1 ? sum(x, {dims[0], 1, c}, 1) : x;
    return sum(add({Verb::row_sum, {rows.dims()[0], dims[1], 1}, {rows.number()}}), dims, divisor);
  }
  if (dims[1] > 1) return sum(x.as({1, n, p * c}), {1, 1, p * c}, divisor).as(dims);

  constexpr int kDeepestFactor = 3;
  auto [varying, fixed] = factor(x, dims, kDeepestFactor);
  if (varying.dims() != x.dims()) std::tie(varying, fixed) = std::pair(x, Term(1));
  const Term parts = add({Verb::sum, dims, {varying.number()}});
  const Term total = add({Verb::total, dims, {parts.number()}, 1});
  return total * (fixed * (1 / static_cast<float>(divisor)));
}

std::vector<int> Formula::uses() const {
  std::vector<int> uses(exprs.size());
  for (auto n = std::ssize(exprs) - 1; n >= 0; --n) {
    if (exprs[n].verb == Verb::output || exprs[n].verb == Verb::step) uses[n] = 1;
    for (const int operand : exprs[n].in) uses[operand] += uses[n] > 0 ? 1 : 0;
  }
  return uses;
}

std::vector<Expr> Formula::take() {
  known_.clear();
  return std::exchange(exprs, {});
}

Term::Term(float constant)
    : Term(Formula::current().add({.detail = bits_as<uint32_t>(constant)})) {}

Term::Term(const Tensor& tensor) : Term(Formula::current().read(tensor)) {}

Dims Term::dims() const { return Formula::current()[*this].dims; }

Term Term::as(const Dims& dims) const {
  Formula& formula = Formula::current();
  const Expr expr = formula[*this];
  if (expr.dims == dims) return *this;
  if (count_of(dims) != count_of(expr.dims)) mismatch("be seen as", expr.dims, dims);
  if (expr.verb == Verb::view && count_of(formula.exprs[expr.in[0]].dims) == count_of(dims))
    return term_of(expr.in[0]).as(dims);
  return formula.add({Verb::view, dims, {number_}});
}

Term Term::sum(const Dims& dims) const { return Formula::current().sum(*this, dims, 1); }

Term Term::mean(const Dims& dims) const {
  return Formula::current().sum(*this, dims, count_of(this->dims()) / count_of(dims));
}

Term Term::rounded(Type type) const {
  Formula& formula = Formula::current();
  const Expr& expr = formula[*this];
  if (!is_narrow(type) || expr.type == type) return *this;
  return formula.add({Verb::round, expr.dims, {number_}, 0, type});
}

Term Term::uniform(const Dims& dims) {
  Formula& formula = Formula::current();
  return formula.add({Verb::uniform, dims, {}, static_cast<int64_t>(formula.random.key)});
}

Term Term::apply(const char* verb, std::initializer_list<Term> operands) {
#define MINI_NAME(name, text) #name,
  static constexpr std::string_view kNames[] = {MINI_ELEMENTWISE_VERBS(MINI_NAME)};
#undef MINI_NAME
  return Formula::current().elementwise(
      static_cast<Verb>(std::ranges::find(kNames, verb) - std::begin(kNames)), operands);
}

}  // namespace mini
