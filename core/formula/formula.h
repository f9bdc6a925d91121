// The graph that terms are recorded into. Equal expressions are one node.
#pragma once

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/random.h"
#include "core/formula/term.h"
#include "core/formula/verbs.h"

namespace mini {

inline int64_t count_of(const Dims& dims) { return dims[0] * dims[1] * dims[2]; }
Dims dims_of(const Format& format);

// An op that takes whole tensors from memory and gives one, such as a library's convolution. It
// finds this as its constants.
struct Call {
  // What it can do to its result on the way. Each includes those before it.
  enum class Takes : uint8_t { nothing, bias_and_relu, addend };

  std::string op;
  std::string label;  // for the step's title
  std::any constants;
  std::vector<Format> operands;  // then the bias, and then the addend
  Format result;
  double flops = 0;  // where arithmetic bounds it

  Takes takes = Takes::nothing;
  bool bias = false;
  bool addend = false;
  bool relu = false;

  // What it can add up for each channel, in less time than a pass over its result would take. The
  // gradient is that of a ReLU, whose top is then the last operand.
  enum class Sums : uint8_t { nothing, moments, masked_gradient };
  Sums sums = Sums::nothing;
  bool summed = false;  // the step's further tops are those partial sums

  // Its result may be f32 whatever its operands are.
  bool widens() const { return takes == Takes::addend; }
};

struct Operation {
  Verb verb = Verb::constant;
  Dims dims = {1, 1, 1};
  std::vector<int> in;
  // A constant's bits, a stream's key, a total's divisor, a view's first channel, the buffer of an
  // input or an output, or a step's number. For partial sums it is 1 if they are doubles.
  int64_t detail = 0;
  Type type = Type::f32;  // of a round, a join, a pad or an input
  Sliding window;

  auto operator<=>(const Operation&) const = default;
};

struct Expr : Operation {
  std::shared_ptr<const Call> call;
  int layer = -1;  // that first asked for it
  bool backward = false;
  int name = -1;  // the buffer that would hold it if nothing were fused
};

// Terms go into the newest one that lives on their thread.
class Formula {
 public:
  Formula();
  Formula(const Formula&) = delete;
  Formula& operator=(const Formula&) = delete;
  ~Formula();

  static Formula& current();  // throws layer-invalid

  // Each comes after its operands.
  std::vector<Expr> exprs;

  // Set by whoever records.
  int layer = -1;
  bool backward = false;
  Random random;
  std::function<Term(const Tensor&)> read;
  std::function<void(const Tensor&, const Term&)> write;

  const Expr& operator[](Term term) const { return exprs[term.number()]; }

  Term add(const Operation& operation);  // or finds it
  Term append(const Operation& operation, std::shared_ptr<const Call> call = nullptr);

  // Simplifies, so that neighbouring layers share what they compute.
  Term elementwise(Verb verb, std::vector<Term> operands);

  Term spread(Term x, const Dims& dims);
  Term sum(Term x, const Dims& dims, int64_t divisor);

  // For each expression, how many of those that lead to an output or a step take it.
  std::vector<int> uses() const;

  std::vector<Expr> take();  // and starts afresh

 private:
  Term product(Term a, Term b);
  std::optional<Term> route_masked(Term test, Term routed);
  std::pair<Term, Term> factor(Term x, const Dims& dims, int depth);

  Formula* outer_;
  std::map<Operation, int> known_;
};

inline Term term_of(int number) { return Term(Term::Number{number}); }
bool is_constant(const Expr& expr, float value);

}  // namespace mini
