// Arithmetic that is recorded and not carried out, for layers that declare Setup::formulas().
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor/tensor.h"

namespace mini {

// The three sizes of a term, in the order of memory. For channels-last images they are samples,
// pixels and channels, and a matrix is {rows, 1, columns}. Along a size of 1 a term repeats.
using Dims = std::array<int64_t, 3>;

// A real number for each element. A comparison gives 1 or 0.
class Term {
 public:
  Term(float constant);
  Term(const Tensor& tensor);

  Dims dims() const;
  Term as(const Dims& dims) const;  // the same elements, in the same order

  // Over the axes whose size is 1 in `dims`.
  Term sum(const Dims& dims) const;
  Term mean(const Dims& dims) const;

  Term rounded(Type type) const;

  // Numbers in [0, 1), which are the same in forward and backward of one layer and one batch.
  static Term uniform(const Dims& dims);

  friend Term operator+(Term a, Term b) { return apply("add", {a, b}); }
  friend Term operator-(Term a, Term b) { return apply("subtract", {a, b}); }
  friend Term operator*(Term a, Term b) { return apply("multiply", {a, b}); }
  friend Term operator/(Term a, Term b) { return apply("divide", {a, b}); }
  friend Term operator-(Term a) { return a * -1; }
  friend Term operator<(Term a, Term b) { return apply("less", {a, b}); }
  friend Term operator>(Term a, Term b) { return b < a; }
  friend Term operator<=(Term a, Term b) { return apply("at_most", {a, b}); }
  friend Term operator>=(Term a, Term b) { return b <= a; }
  friend Term operator&&(Term a, Term b) { return apply("both", {a, b}); }
  friend Term choose(Term test, Term yes, Term no) { return apply("choose", {test, yes, no}); }

  // These three keep a NaN.
  friend Term max(Term a, Term b) { return apply("larger", {a, b}); }
  friend Term min(Term a, Term b) { return apply("smaller", {a, b}); }
  friend Term rectify(Term a) { return max(a, 0); }

  friend Term abs(Term a) { return apply("abs", {a}); }
  friend Term sqrt(Term a) { return apply("sqrt", {a}); }
  friend Term pow(Term a, Term b) { return apply("pow", {a, b}); }
  friend Term exp(Term a) { return apply("exp", {a}); }
  friend Term expm1(Term a) { return apply("expm1", {a}); }
  friend Term log(Term a) { return apply("log", {a}); }
  friend Term log1p(Term a) { return apply("log1p", {a}); }
  friend Term erf(Term a) { return apply("erf", {a}); }
  friend Term tanh(Term a) { return apply("tanh", {a}); }
  friend Term sigmoid(Term a) { return apply("sigmoid", {a}); }

  // Opaque outside minitrain.
  struct Number {
    int value;
  };
  explicit Term(Number number) : number_(number.value) {}
  int number() const { return number_; }

 private:
  static Term apply(const char* verb, std::initializer_list<Term> operands);

  int number_;
};

}  // namespace mini
