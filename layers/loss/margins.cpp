// Losses over rows with one label each: hinge, multinomial and contrastive. Each is a mean over the
// batch of a cost for each element or row.
#include "layers/loss/classes.h"

namespace mini {
namespace {

// One against all.
struct Hinge {
  static constexpr bool kLabelAlone = false;

  bool squared;

  static Hinge from(Setup& s, const Port& /*x*/) {
    return {s.options("hinge_loss_param").text("norm") == "L2"};
  }
  MINI_KERNEL static float margin(float x, bool labelled) {
    return rectify(1 + (labelled ? -x : x));
  }
  MINI_KERNEL float cost(float x, bool labelled) const {
    return margin(x, labelled) * (squared ? margin(x, labelled) : 1);
  }
  MINI_KERNEL float slope(float x, bool labelled) const {
    const float m = margin(x, labelled);
    return (labelled ? -1.0F : 1.0F) * (squared ? 2 * m : m > 0 ? 1 : 0);
  }
};

// Takes probabilities, floored as in Caffe.
struct Multinomial {
  static constexpr bool kLabelAlone = true;  // no other class has a slope

  static Multinomial from(Setup& /*s*/, const Port& x) {
    x.within(0, 1,
             "this loss takes probabilities: put a Softmax before it, or use SoftmaxWithLoss");
    return {};
  }
  MINI_KERNEL float cost(float p, bool labelled) const {
    return labelled ? -logf(greater(p, 1e-20F)) : 0;
  }
  MINI_KERNEL float slope(float p, bool labelled) const {
    return labelled ? -1 / greater(p, 1e-20F) : 0;
  }
};

template <class Rule>
struct MeanCost {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View<float, 1> loss;
  ClassAxis axis;
  Rule rule;

  MINI_KERNEL float operator()(int64_t /*output*/, int64_t i) const {
    const int64_t n = quotient(i, axis.groups);
    const int64_t label = axis.class_of(labels(n));
    float sum = 0;
    const auto add = [&](int64_t c, float score) { sum += rule.cost(score, c == label); };
    axis.each_class(n, i - n * axis.groups, add, x);
    return sum;
  }
  MINI_KERNEL void finish(int64_t /*output*/, float total) const {
    loss(0) = total / static_cast<float>(axis.outer);
  }
};

template <class Rule>
struct CostGradient {
  View<const Real, 1> x;
  View<const float, 1> labels, weight;
  View<Real, 1> dx;
  ClassAxis axis;
  Rule rule;

  MINI_KERNEL void operator()(int64_t run) const { axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    uint32_t labelled = 0;
    axis.walk<N>(
        first, [&](int64_t n) { return axis.class_of(labels(n)); },
        [&](int k, int c, int label) { labelled |= c == label ? 1U << k : 0; });
    if (Rule::kLabelAlone && labelled == 0) return dx.store(Pack<N>{}, first);
    Pack<N> pack = x.load<N>(first);
    MINI_UNROLL
    for (int k = 0; k < N; ++k) pack[k] = rule.slope(pack[k], (labelled >> k & 1) != 0);
    dx.store(pack * (weight(0) / static_cast<float>(axis.outer)), first);
  }
};

Port one_label_a_row(Setup& s, int bottom, const Extent& classes) {
  const Port labels = s.bottom(bottom);
  const int64_t rows = s.bottom(0).dim(0);
  if (labels.count() != rows) {
    labels.mismatch(cat("the labels have the shape ", labels.shape(), ", for a batch of ", rows),
                    "give one label for each row", Shape{rows});
  }
  return labels.labels_below(classes);
}

template <class Rule>
class ClassLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0).min_rank(2);
    one_label_a_row(s, 1, x.shape().count(2) == 1 ? x.dim(1) : Extent(x.shape().count(1)));
    rule_ = Rule::from(s, x);
    narrow_if_many(x).seen_as({x.dim(0), x.shape().count(1)});
    s.loss();
  }

  void forward(Run& r) const override {
    const ClassAxis axis(r.bottom(0).shape(), 1);
    r.reduce(1, axis.outer * axis.groups,
             MeanCost<Rule>{r.bottom(0), r.bottom(1), r.top(0), axis, rule_});
  }
  void backward(Run& r) const override {
    const ClassAxis axis(r.bottom(0).shape(), 1);
    r.for_each(axis.runs(), CostGradient<Rule>{r.bottom(0), r.bottom(1), r.top_diff(0),
                                               r.bottom_diff(0), axis, rule_});
  }

  Rule rule_{};
};
MINI_REGISTER_LAYER("HingeLoss", ClassLoss<Hinge>)
    .doc(
        "The sum of `max(0, 1 - t * x)`, or of its square for the norm L2, divided by the batch"
        " size. Here t is 1 for the labelled class and -1 for the others.")
    .example("hinge_loss_param { norm: L2 }", {{4, 3}, {4}})
    .example("", {{3, 19}, {3}});
MINI_REGISTER_LAYER("MultinomialLogisticLoss", ClassLoss<Multinomial>)
    .doc("The mean of `-log(x[label])`, where x holds probabilities from 0 to 1.")
    .example("", {{4, 3}, {4}});

class ContrastiveLoss : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("contrastive_loss_param");
    margin_ = o.real("margin");
    legacy_ = o.flag("legacy_version");
    const Port a = narrow_if_many(s.bottom(0).min_rank(2)).any_layout();
    const Port b = narrow_if_many(s.bottom(1).shaped_like(a)).any_layout();
    one_label_a_row(s, 2, 2).seen_as({a.dim(0), 1});
    s.loss();
    s.backward_reads({a, b, s.scratch({a.dim(0), 1})});
    s.formulas();
  }

  // Keeps for each pair what its difference is multiplied by in the gradient.
  void forward(Run& r) const override {
    const Term alike = Term(r.bottom(2)) > 0;
    const Term difference = Term(r.bottom(0)) - r.bottom(1);
    const Term squares = (difference * difference).sum(alike.dims());
    const Term gap = rectify(margin_ - (legacy_ ? squares : sqrt(squares)));
    r.write(r.scratch(0), choose(alike, 1, legacy_ ? -(gap > 0) : -gap / (sqrt(squares) + 1e-4F)));
    r.write(r.top(0), choose(alike, squares, legacy_ ? gap : gap * gap).mean({1, 1, 1}) / 2);
  }

  void backward(Run& r) const override {
    const Term pulls = Term(r.top_diff(0)) * r.scratch(0) / static_cast<float>(r.bottom(0).dim(0));
    const Term gradient = (Term(r.bottom(0)) - r.bottom(1)) * pulls;
    r.write(r.bottom_diff(0), gradient);
    r.write(r.bottom_diff(1), -gradient);
  }

  float margin_ = 1;
  bool legacy_ = false;
};
MINI_REGISTER_LAYER("ContrastiveLoss", ContrastiveLoss)
    .traits({.predictions = 2})
    .doc(
        "For pairs at a distance d, half the mean of `d^2` where the label is 1 and of "
        "`max(margin - d, 0)^2` where it is 0. With `legacy_version` the second is `max(margin "
        "- d^2, 0)`. The bottoms are the two sides and the labels.")
    .example("contrastive_loss_param { margin: 3 }", {{6, 4}, {6, 4}, {6}});

}  // namespace
}  // namespace mini
