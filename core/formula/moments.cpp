#include "core/formula/moments.h"

#include <algorithm>
#include <set>

#include "core/formula/primitives.h"

namespace mini {
namespace {

// Below these, the small steps that the rewrite adds take longer than the passes that it saves.
constexpr int64_t kLeastElements = int64_t{1} << 23;
constexpr int64_t kLeastRowsForAChannel = 6;

bool is_by_channel(const Expr& expr) { return expr.dims[0] * expr.dims[1] == 1; }

// The covariance of an input whose mean dwarfs its spread would be lost in rounding. So the input
// must come from an earlier normalisation.
std::set<int> find_products(const std::vector<Expr>& exprs) {
  std::vector<bool> normalised(exprs.size());
  std::set<int> found;
  for (size_t n = 0; n < exprs.size(); ++n) {
    const Expr& expr = exprs[n];
    normalised[n] = expr.verb == Verb::variance ||
                    (expr.verb != Verb::call && std::ranges::any_of(expr.in, [&](int operand) {
                       return normalised[operand];
                     }));
    if (expr.verb != Verb::squares || !is_by_channel(expr)) continue;

    int z = expr.in[0];
    while (exprs[z].verb == Verb::round ||
           (exprs[z].verb == Verb::add && is_by_channel(exprs[exprs[z].in[1]])))
      z = exprs[z].in[0];
    if (!is_product(exprs[z], {.b = true}) || !is_narrow(exprs[z].type)) continue;
    const int a = exprs[z].in[0];
    const auto [samples, pixels, wide] = exprs[z].dims;
    if (normalised[a] && wide >= 2 * exprs[a].dims[2] &&
        count_of(exprs[z].dims) >= kLeastElements &&
        samples * pixels >= kLeastRowsForAChannel * wide)
      found.insert(z);
  }
  return found;
}

// A value for each channel, as one for each row of W, and back.
Term down(Term x) { return x.as({x.dims()[2], 1, 1}); }
Term across(Term x) { return x.as({1, 1, x.dims()[0]}); }
Term row_sums(Term x) { return across(x.sum({x.dims()[0], 1, 1})); }

// gain * z + shift + other_gain * other, where the gains and the shift are by channel.
struct Linear {
  int z;
  Term gain = 1;
  Term shift = 0;
  std::optional<Term> other;
  Term other_gain = 1;

  Linear times(Term k) const { return {z, gain * k, shift * k, other, other_gain * k}; }
};

// What stands in for one z.
class Widening {
 public:
  Widening(Term a, Term w, Type type)
      : type_(type),
        rows_(static_cast<float>(a.dims()[0] * a.dims()[1])),
        a_(a.rounded(type)),
        w_(w),
        mean_a_(a_.mean({1, 1, a.dims()[2]})),
        w_covariance_(
            small_product(w, over_rows(a_, "moments") * (1 / rows_) - down(mean_a_) * mean_a_, {})),
        variance_(rectify(row_sums(w_covariance_ * w))),
        mean_(row_sums(w * mean_a_)) {}

  Term mean(const Linear& x) const { return x.shift + x.gain * mean_; }
  Term variance(const Linear& x) const { return x.gain * x.gain * variance_; }

  Term sum(const Linear& x) const {
    return mean(x) * rows_ + (x.other ? x.other_gain * sum_of(*x.other) : 0);
  }

  // The bias makes up for the rounding of the folded weights.
  Term value(const Linear& x) const {
    const Term folded = fold(x.gain);
    const Term bias = mean(x) - row_sums(folded * mean_a_);
    return matrix_product(a_, folded, {.b = true}, {type_, type_}) + bias;
  }

  Term sum_of_products(Term g, const Linear& x) {
    return x.gain * row_sums(centred_product(g) * w_) + mean(x) * sum_of(g);
  }

  // The pull of the statistics may be less than the rounding of the rest. So it is added before
  // that is rounded, and the bias, which is the same in every row, is left to a kernel in f32.
  Term bottom_gradient(const Linear& dz) const {
    const Term folded = fold(dz.other_gain);
    const Term pull = small_product(w_, w_ * down(dz.gain), {.a = true}).rounded(type_);
    const Term pulled = matrix_product(a_, pull, {.b = true}, {type_, type_}, "statistics");
    const Term direct = matrix_product(*dz.other, folded, {}, {type_, type_}, "bottom");
    const Term sums = (w_ * down(sum(dz)) - folded * down(sum_of(*dz.other))).sum(mean_a_.dims());
    const Term bias = sums * (1 / rows_) - row_sums(pull * mean_a_);
    return with_epilogue(direct, std::nullopt, pulled, false, type_) + bias;
  }

  Term weights_gradient(const Linear& dz) {
    return centred_product(*dz.other) * down(dz.other_gain) +
           w_covariance_ * down(dz.gain * rows_) + down(sum(dz)) * mean_a_;
  }

 private:
  static Term sum_of(Term g) { return g.sum({1, 1, g.dims()[2]}); }

  static Term small_product(Term a, Term b, Transposes transposes) {
    return matrix_product(a, b, transposes, {Type::f32, Type::f32}, "of moments");
  }

  Term over_rows(Term x, const char* label) const {
    return matrix_product(x, a_, {.a = true}, {type_, Type::f32}, label);
  }

  Term fold(Term gain) const { return (w_ * down(gain)).rounded(type_); }

  // g' (a - mean(a)).
  Term centred_product(Term g) {
    if (!centred_.contains(g.number())) {
      const Term sums = sum_of(g);
      centred_.emplace(g.number(), over_rows(g, "weights") - down(sums) * mean_a_);
    }
    return centred_.at(g.number());
  }

  Type type_;
  float rows_;
  Term a_, w_, mean_a_, w_covariance_, variance_, mean_;
  std::map<int, Term> centred_;
};

// Makes each expression again, in order. What the rules make needless is left with no use.
class Rewriter {
 public:
  Rewriter(Formula& formula, std::set<int> products)
      : formula_(formula), old_(formula.take()), products_(std::move(products)) {
    for (int n = 0; n < std::ssize(old_); ++n) {
      const Expr& expr = old_[n];
      formula.layer = expr.layer;
      formula.backward = expr.backward;
      forms_.push_back(form_of(n));
      const std::optional<Term> replaced = replace(n);
      new_.push_back(replaced ? *replaced : copy(expr));
      if (int& name = formula.exprs[new_[n].number()].name; name < 0) name = expr.name;
    }
  }

 private:
  Term copy(const Expr& expr) {
    Operation operation = expr;
    for (int& operand : operation.in) operand = new_[operand].number();
    return expr.verb >= Verb::call ? formula_.append(operation, expr.call)
                                   : formula_.add(operation);
  }

  std::optional<Linear> form_of(int n) {
    const Expr& expr = old_[n];
    if (products_.contains(n)) {
      const Expr& w = old_[expr.in[1]];
      widenings_.try_emplace(n, new_[expr.in[0]],
                             new_[w.verb == Verb::round ? w.in[0] : expr.in[1]], expr.type);
      return Linear{n};
    }
    if (expr.verb == Verb::round) return forms_[expr.in[0]];
    if (expr.verb != Verb::add && expr.verb != Verb::subtract && expr.verb != Verb::multiply)
      return std::nullopt;

    const int side = forms_[expr.in[0]] ? 0 : 1;
    if (!forms_[expr.in[side]]) return std::nullopt;
    Linear form = *forms_[expr.in[side]];
    const int rest = expr.in[1 - side];
    if (expr.verb == Verb::multiply)
      return is_by_channel(old_[rest]) ? std::optional(form.times(new_[rest])) : std::nullopt;

    const bool subtracts = expr.verb == Verb::subtract;
    if (subtracts && side == 1) form = form.times(-1);
    const float sign = subtracts && side == 0 ? -1 : 1;
    const Expr& term = old_[rest];
    if (is_by_channel(term)) {
      form.shift = form.shift + new_[rest] * sign;
      return form;
    }
    if (form.other || term.dims != expr.dims) return std::nullopt;
    const bool scaled = term.verb == Verb::multiply && is_by_channel(old_[term.in[1]]);
    form.other = new_[scaled ? term.in[0] : rest];
    form.other_gain = scaled ? new_[term.in[1]] * sign : sign;
    return form;
  }

  const Linear* pure(int n) const { return forms_[n] && !forms_[n]->other ? &*forms_[n] : nullptr; }

  std::optional<Term> replace(int n) {
    const Expr& expr = old_[n];
    if (is_total(expr.verb) && is_by_channel(expr)) return replace_total(expr);
    if (const Linear* x = pure(n); x != nullptr && expr.name >= 0 && x->z != n)
      return widenings_.at(x->z).value(*x);

    if (!expr.call || !expr.backward || !forms_[expr.in[0]] || !forms_[expr.in[0]]->other)
      return std::nullopt;
    const Linear& dz = *forms_[expr.in[0]];
    Widening& widening = widenings_.at(dz.z);
    if (is_product(expr, {}) && expr.in[1] == old_[dz.z].in[1]) return widening.bottom_gradient(dz);
    if (is_product(expr, {.a = true}) && expr.in[1] == old_[dz.z].in[0])
      return widening.weights_gradient(dz);
    return std::nullopt;
  }

  std::optional<Term> replace_total(const Expr& total) {
    if (old_[total.in[0]].verb != Verb::sum) return std::nullopt;
    const int summed = old_[total.in[0]].in[0];
    const float share = 1 / static_cast<float>(total.detail);
    if (const Linear* x = pure(summed); x != nullptr && !total.backward) {
      const Widening& widening = widenings_.at(x->z);
      if (total.verb == Verb::variance) return widening.variance(*x);
      return total.detail > 1 ? widening.mean(*x) : widening.sum(*x);
    }
    if (!total.backward || total.verb == Verb::variance) return std::nullopt;
    if (const std::optional<Linear>& x = forms_[summed]) return widenings_.at(x->z).sum(*x) * share;

    const Expr& product = old_[summed];
    for (int side = 0; product.verb == Verb::multiply && side < 2; ++side) {
      const int g = product.in[1 - side];
      if (const Linear* x = pure(product.in[side]); x != nullptr && old_[g].dims == product.dims)
        return widenings_.at(x->z).sum_of_products(new_[g], *x) * share;
    }
    return std::nullopt;
  }

  Formula& formula_;
  const std::vector<Expr> old_;
  std::set<int> products_;
  std::vector<Term> new_;
  std::vector<std::optional<Linear>> forms_;
  std::map<int, Widening> widenings_;
};

}  // namespace

void normalise_from_moments(Formula& formula) {
  std::set<int> products = find_products(formula.exprs);
  if (!products.empty()) Rewriter(formula, std::move(products));
}

}  // namespace mini
