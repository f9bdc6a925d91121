// Losses that compare each element of a prediction with its target.
#include "layers/loss/classes.h"

namespace mini {
namespace {

// As in Caffe, the two need only agree in their first axis and their count.
Port declare_targets(Setup& s, const Port& prediction, const std::string& help) {
  const Port targets = s.bottom(1).min_rank(1);
  if (targets.dim(0) != prediction.dim(0) || targets.count() != prediction.count()) {
    targets.mismatch(cat("the targets have the shape ", targets.shape(), ", and the prediction ",
                         prediction.shape()),
                     help, prediction.shape());
  }
  const bool alike = targets.shape() == prediction.shape();
  for (const Port& port : {prediction, targets})
    alike ? narrow_if_many(port).any_layout() : port.seen_as({port.dim(0), port.shape().count(1)});
  return targets;
}

constexpr Dims kScalar = {1, 1, 1};

class EuclideanLoss : public Layer {
  void setup(Setup& s) override {
    declare_targets(s, s.bottom(0), "give the last layer one output for each target");
    s.loss();
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term error = Term(r.bottom(0)) - r.bottom(1);
    r.write(r.top(0), (error * error).sum(kScalar) / static_cast<float>(2 * r.bottom(0).dim(0)));
  }

  void backward(Run& r) const override {
    const Term scale = Term(r.top_diff(0)) / static_cast<float>(r.bottom(0).dim(0));
    for (const int i : {0, 1})
      r.write(r.bottom_diff(i), (Term(r.bottom(i)) - r.bottom(1 - i)) * scale);
  }
};
MINI_REGISTER_LAYER("EuclideanLoss", EuclideanLoss)
    .traits({.measures_distance = true})
    .doc("Half the sum of `(x - target)^2`, divided by the batch size.")
    .example("", {{3, 4}, {3, 4, 1}})
    .example("", {{2, 3, 2, 2}, {2, 3, 2, 2}});

// The distance |e|, which within `bend` of 0 is a parabola that meets it smoothly.
template <bool Smooth>
class AbsoluteLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    declare_targets(s, x, "give the last layer one output for each target");
    if (Smooth) {
      const Options o = s.options("smooth_l1_loss_param");
      const float sigma = o.real("sigma");
      bend_ = 1 / (sigma * sigma);
      if (!(sigma > 0 && bend_ > 0 && is_finite(bend_)))
        o.refuse("sigma", cat("sigma is ", sigma),
                 "set it above 0; the parabola ends at 1 / sigma^2");
    }
    const Normalizer by =
        Normalizer::from(s.options("loss_param"), x.dim(0), x.count(), "BATCH_SIZE");
    divisor_ = by.fixed > 0 ? by.fixed : static_cast<float>(x.count());
    s.loss();
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term size = abs(Term(r.bottom(0)) - r.bottom(1));
    const Term costs =
        Smooth ? choose(size < bend_, size * size / (2 * bend_), size - bend_ / 2) : size;
    r.write(r.top(0), costs.sum(kScalar) / divisor_);
  }

  void backward(Run& r) const override {
    const Term error = Term(r.bottom(0)) - r.bottom(1);
    const Term slope = Smooth ? max(min(error / bend_, 1), -1) : (error > 0) - (error < 0);
    const Term gradient = slope * (Term(r.top_diff(0)) / divisor_);
    r.write(r.bottom_diff(0), gradient);
    r.write(r.bottom_diff(1), -gradient);
  }

  float bend_ = 0;
  float divisor_ = 1;
};
MINI_REGISTER_LAYER("L1Loss", AbsoluteLoss<false>)
    .traits({.measures_distance = true})
    .doc(
        "The sum of `abs(x - target)`. Its `normalization` is by default BATCH_SIZE, and FULL "
        "gives PyTorch's mean.")
    .example("", {{3, 4}, {3, 4}});
MINI_REGISTER_LAYER("SmoothL1Loss", AbsoluteLoss<true>)
    .options("smooth_l1_loss_param", {{"sigma", 1.0}})
    .traits({.measures_distance = true})
    .doc(
        "With `e = abs(x - target)` and `b = 1 / sigma^2`, the sum of `e^2 / (2 * b)` where e is "
        "below b, and of `e - b / 2` elsewhere. It is normalised as L1Loss is.")
    .example("smooth_l1_loss_param { sigma: 1.5 } loss_param { normalization: FULL }",
             {{2, 3, 2, 2}, {2, 3, 2, 2}});

class SigmoidCrossEntropyLoss : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("loss_param");
    const Port x = s.bottom(0);
    const Port targets = declare_targets(s, x,
                                         "a sigmoid loss takes one output for each target: for a "
                                         "0/1 mask set num_output to 1, or use SoftmaxWithLoss");
    targets.probabilities(o, "loss_param");
    ignored_ = ignored_label(o);
    normalizer_ = Normalizer::from(o, x.dim(0), x.count(), "BATCH_SIZE");
    s.loss();
    s.backward_reads({x, targets, s.scratch({1})});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term x = r.bottom(0);
    const Term targets = r.bottom(1);
    const Term costs = rectify(x) - x * targets + log1p(exp(-abs(x)));
    const Term divisor = normalizer_.fixed > 0 ? normalizer_.fixed
                         : ignored_.given      ? max(unless_ignored(targets, 1).sum(kScalar), 1)
                                               : static_cast<float>(r.bottom(0).count());
    r.write(r.scratch(0), divisor);
    r.write(r.top(0), unless_ignored(targets, costs).sum(kScalar) / divisor);
  }

  void backward(Run& r) const override {
    const Term targets = r.bottom(1);
    const Term error = sigmoid(Term(r.bottom(0))) - targets;
    r.write(r.bottom_diff(0),
            unless_ignored(targets, error * (Term(r.top_diff(0)) / r.scratch(0))));
  }

  Term unless_ignored(Term targets, Term value) const {
    return ignored_.given ? choose(abs(targets - ignored_.label) <= 0, 0, value) : value;
  }

  IgnoredLabel ignored_;
  Normalizer normalizer_;
};
MINI_REGISTER_LAYER("SigmoidCrossEntropyLoss", SigmoidCrossEntropyLoss)
    .traits({.scores_odds = true, .deploys_as = "Sigmoid"})
    .doc(
        "The sum of `-t * log(p) - (1 - t) * log(1 - p)`, where p is the sigmoid of bottom 0 "
        "and t is bottom 1. Its `normalization` is by default BATCH_SIZE.")
    .example("loss_param { ignore_label: 255 normalization: VALID }", {{3, 4}, {3, 4}})
    .example("", {{3}, {3}});

}  // namespace
}  // namespace mini
