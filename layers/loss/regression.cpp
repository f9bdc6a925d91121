// Losses that compare each element of a prediction with its target.
#include "layers/loss/classes.h"
#include "layers/neuron/sigmoid.h"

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
  return targets;
}

struct SumSquares {
  View<const float, 1> a, b;
  View<float, 1> loss;
  float batch;

  MINI_KERNEL float operator()(int64_t /*output*/, int64_t i) const {
    return (a(i) - b(i)) * (a(i) - b(i));
  }
  MINI_KERNEL void finish(int64_t /*output*/, float total) const { loss(0) = total / (2 * batch); }
};

struct ScaledDifference {
  const float* weight;
  float scale;

  MINI_KERNEL float operator()(float a, float b) const { return *weight * scale * (a - b); }
};

class EuclideanLoss : public Layer {
  void setup(Setup& s) override {
    declare_targets(s, s.bottom(0), "give the last layer one output for each target");
    s.loss();
  }

  void forward(Run& r) const override {
    r.reduce(
        1, r.bottom(0).count(),
        SumSquares{r.bottom(0), r.bottom(1), r.top(0), static_cast<float>(r.bottom(0).dim(0))});
  }

  void backward(Run& r) const override {
    const ScaledDifference f{r.top_diff(0).data<float>(),
                             1 / static_cast<float>(r.bottom(0).dim(0))};
    for (int i = 0; i < 2; ++i) {
      if (r.bottom_diff(i).wanted()) r.map(r.bottom_diff(i), f, r.bottom(i), r.bottom(1 - i));
    }
  }
};
MINI_REGISTER_LAYER("EuclideanLoss", EuclideanLoss)
    .traits({.measures_distance = true})
    .doc("Half the sum of `(x - target)^2`, divided by the batch size.")
    .example("", {{3, 4}, {3, 4, 1}});

struct SumCrossEntropy {
  View<const float, 1> x, targets;
  View<float, 1> loss, divisor;
  IgnoredLabel ignored;
  Normalizer normalizer;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t i) const {
    if (ignored(targets(i))) return {};
    return {rectify(x(i)) - x(i) * targets(i) + log1pf(expf(-fabsf(x(i)))), 1};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally);
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

struct CrossEntropyGradient {
  const float* weight;
  const float* divisor;
  IgnoredLabel ignored;

  MINI_KERNEL float operator()(float x, float target) const {
    return ignored(target) ? 0 : (sigmoid(x) - target) * (*weight / *divisor);
  }
};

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
  }

  void forward(Run& r) const override {
    r.reduce(
        1, r.bottom(0).count(),
        SumCrossEntropy{r.bottom(0), r.bottom(1), r.top(0), r.scratch(0), ignored_, normalizer_});
  }

  void backward(Run& r) const override {
    r.map(r.bottom_diff(0),
          CrossEntropyGradient{r.top_diff(0).data<float>(), r.scratch(0).data<float>(), ignored_},
          r.bottom(0), r.bottom(1));
  }

  IgnoredLabel ignored_;
  Normalizer normalizer_;
};
MINI_REGISTER_LAYER("SigmoidCrossEntropyLoss", SigmoidCrossEntropyLoss)
    .traits({.deploys_as = "Sigmoid"})
    .doc(
        "The sum of `-t * log(p) - (1 - t) * log(1 - p)`, where p is the sigmoid of bottom 0 "
        "and t is bottom 1. Its `normalization` is by default BATCH_SIZE.")
    .example("loss_param { ignore_label: 255 normalization: VALID }", {{3, 4}, {3, 4}})
    .example("", {{3}, {3}});

}  // namespace
}  // namespace mini
