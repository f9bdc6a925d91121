#include "core/formula/primitives.h"

namespace mini {
namespace {

std::vector<int> numbers_of(const std::vector<Term>& terms) {
  std::vector<int> numbers;
  numbers.reserve(terms.size());
  for (const Term term : terms) numbers.push_back(term.number());
  return numbers;
}

Shape matrix_of(Term x) { return {x.dims()[0] * x.dims()[1], x.dims()[2]}; }

float share_of(const Sliding& window) { return 1 / static_cast<float>(window.taps()); }

bool shrinks(const Sliding& w) { return w.taps() > 1 && w.v.stride * w.h.stride > 1; }

// The sums in x, if it is the gradient that window_means() gives to the larger image.
std::optional<Expr> spread_means(Term x) {
  const std::vector<Expr>& exprs = Formula::current().exprs;
  const Expr& scaled = exprs[x.number()];
  if (scaled.verb != Verb::multiply) return std::nullopt;
  const Expr& sums = exprs[scaled.in[0]];
  const bool found = sums.verb == Verb::pool && sums.window.transposed && shrinks(sums.window) &&
                     is_constant(exprs[scaled.in[1]], share_of(sums.window));
  return found ? std::optional(sums) : std::nullopt;
}

}  // namespace

Moments moments_of(Term x, const Dims& dims, Type type) {
  Formula& formula = Formula::current();
  const Expr expr = formula[x];
  if (expr.dims == dims) return {x, x * 0};

  // Each part's are taken once, however many joins hold it.
  if (expr.verb == Verb::join) {
    std::vector<Term> means;
    std::vector<Term> variances;
    for (const int part : expr.in) {
      const Moments one =
          moments_of(term_of(part), {dims[0], 1, term_of(part).dims()[2]}, expr.type);
      means.push_back(one.mean);
      variances.push_back(one.variance);
    }
    return {join_channels(means, Type::f32), join_channels(variances, Type::f32)};
  }

  const int stored = x.rounded(type).number();
  const int64_t wide = is_narrow(type) ? 0 : 1;
  const int64_t count = count_of(expr.dims) / count_of(dims);
  const int sum = formula.add({Verb::sum, dims, {stored}, wide}).number();
  const int squares = formula.add({Verb::squares, dims, {stored}, wide}).number();
  return {formula.add({Verb::total, dims, {sum}, count}),
          formula.add({Verb::variance, dims, {sum, squares}, count})};
}

// A join that comes first is taken apart, so that a longer one can grow in the same memory.
Term join_channels(const std::vector<Term>& parts, Type type) {
  constexpr size_t kMostTakenApart = 256;
  if (parts.size() == 1) return parts[0];
  Formula& formula = Formula::current();
  // Rounded as their other readers take them, the parts need no copies of their own.
  Operation join{Verb::join, parts[0].dims(), {}, 0, type};
  for (const Term part : parts) join.in.push_back(part.rounded(type).number());
  for (size_t i = 1; i < parts.size(); ++i) join.dims[2] += parts[i].dims()[2];

  const Expr& first = formula[parts[0]];
  if (first.verb == Verb::join && first.type == type && first.in.size() < kMostTakenApart) {
    join.in.erase(join.in.begin());
    join.in.insert(join.in.begin(), first.in.begin(), first.in.end());
  }
  return formula.add(join);
}

Term slice_channels(Term whole, int64_t first, int64_t count) {
  const Dims dims = whole.dims();
  if (count == dims[2]) return whole;
  return Formula::current().add({Verb::view, {dims[0], dims[1], count}, {whole.number()}, first});
}

Term pad_channels(Term x, int64_t count, Type type) {
  const Dims dims = x.dims();
  if (count == dims[2]) return x;
  return Formula::current().add(
      {Verb::pad, {dims[0], dims[1], count}, {x.rounded(type).number()}, 0, type});
}

Term over_windows(Verb verb, const Sliding& window, const std::vector<Term>& operands) {
  const Dims from = operands[0].dims();
  return Formula::current().add({.verb = verb,
                                 .dims = {from[0], int64_t{window.v.to} * window.h.to, from[2]},
                                 .in = numbers_of(operands),
                                 .window = window});
}

Term window_means(const Sliding& window, Term x) {
  const Expr made = Formula::current()[x];
  if (window.transposed || !shrinks(window) || !is_product(made, {.b = true}) ||
      term_of(made.in[0]).dims()[1] != made.dims[1])
    return over_windows(Verb::pool, window, {x}) * share_of(window);
  const Term means = over_windows(Verb::pool, window, {term_of(made.in[0])}) * share_of(window);
  return matrix_product(means, term_of(made.in[1]), {.b = true},
                        {made.call->operands[0].type, made.type}, made.call->label);
}

Term weights_gradient(const Sliding& window, Term dy, Term x) {
  Formula& formula = Formula::current();
  const Dims dims = {x.dims()[2], window.taps(), 1};
  const Term parts = formula.add(
      {.verb = Verb::tap_sums, .dims = dims, .in = numbers_of({dy, x}), .window = window});
  return formula.add({Verb::total, dims, {parts.number()}, 1});
}

Term call(Call what, const std::vector<Term>& operands) {
  const Operation operation{Verb::call, dims_of(what.result), numbers_of(operands), 0,
                            what.result.type};
  return Formula::current().append(operation, std::make_shared<Call>(std::move(what)));
}

Term with_epilogue(Term called, std::optional<Term> bias, std::optional<Term> addend, bool relu,
                   Type type) {
  Formula& formula = Formula::current();
  Operation operation = formula[called];
  Call what = *formula[called].call;
  what.result.type = operation.type = type;
  what.bias = bias.has_value();
  what.addend = addend.has_value();
  what.relu = relu;
  if (bias) {
    operation.in.push_back(formula.spread(*bias, {1, 1, operation.dims[2]}).number());
    what.operands.push_back({{operation.dims[2]}, type});
  }
  if (addend) {
    operation.in.push_back(addend->number());
    what.operands.push_back(what.result);
  }
  return formula.append(operation, std::make_shared<Call>(std::move(what)));
}

Term resized(Term matrix, const Shape& from, const Shape& to, Type type) {
  if (from == to) return matrix;
  return call({.op = "resize", .label = "resize", .operands = {{from, type}}, .result = {to, type}},
              {matrix});
}

bool is_product(const Expr& expr, Transposes transposes) {
  const auto* given = expr.call ? std::any_cast<Transposes>(&expr.call->constants) : nullptr;
  return given != nullptr && *given == transposes;
}

Call::Sums sums_in_library(const Format& result, bool is_gradient) {
  if (!is_narrow(result.type) || result.shape.count() < (1 << 24) || result.shape[1] % 8 != 0)
    return Call::Sums::nothing;
  if (is_gradient) return Call::Sums::masked_gradient;
  return result.type == Type::fp16 ? Call::Sums::moments : Call::Sums::nothing;
}

Term matrix_product(Term a, Term b, Transposes transposes, ProductTypes types,
                    const std::string& label) {
  if (const std::optional<Expr> sums = spread_means(a); sums && !transposes.b) {
    const Term small = term_of(sums->in[0]);
    if (!transposes.a)
      return window_means(sums->window, matrix_product(small, b, transposes, types, label));
    if (b.dims()[1] == a.dims()[1]) {
      const Sliding window = sums->window.transpose();
      return matrix_product(small, over_windows(Verb::pool, window, {b}) * share_of(window),
                            transposes, types, label);
    }
  }

  const Shape left = matrix_of(a);
  const Shape right = matrix_of(b);
  const Shape result = {left[transposes.a ? 1 : 0], right[transposes.b ? 0 : 1]};
  const Dims dims =
      transposes.a ? Dims{result[0], 1, result[1]} : Dims{a.dims()[0], a.dims()[1], result[1]};

  // Below this size, the copies would cost more than the slow kernels do.
  constexpr int64_t kLeastPadded = 512;
  const int64_t depth = left[transposes.a ? 0 : 1];
  const int64_t m = transposes.a ? aligned_length(result[0]) : result[0];
  const int64_t k = transposes.a && !transposes.b ? depth : aligned_length(depth);
  const int64_t n = aligned_length(result[1]);
  if (is_narrow(types.operands) && std::min({m, k, n}) >= kLeastPadded &&
      (Shape{m, n} != result || k != depth)) {
    const Term product =
        matrix_product(resized(a, left, transposes.a ? Shape{k, m} : Shape{m, k}, types.operands),
                       resized(b, right, transposes.b ? Shape{n, k} : Shape{k, n}, types.operands),
                       transposes, types, label);
    return resized(product, {m, n}, result, types.result).as(dims);
  }

  const auto what = std::make_shared<Call>(Call{"multiply", label, transposes});
  what->operands = {{left, types.operands}, {right, types.operands}};
  what->result = {result, types.result};
  what->flops = 2 * static_cast<double>(left.count()) * static_cast<double>(result[1]);
  what->takes = Call::Takes::addend;
  if (transposes == Transposes{.b = true} && depth % 8 == 0)
    what->sums = sums_in_library(what->result, false);
  return Formula::current().append({Verb::call, dims, numbers_of({a, b}), 0, types.result}, what);
}

}  // namespace mini
