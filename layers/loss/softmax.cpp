// Softmax, alone and under the negative log-likelihood.
#include "layers/loss/exponentials.h"

namespace mini {
namespace {

struct WeighGradient {
  View<const float, 3> y, dy;
  View<float, 1> dots;

  MINI_KERNEL float operator()(int64_t position, int64_t c) const {
    return at_position(y, position, c) * at_position(dy, position, c);
  }
  MINI_KERNEL void finish(int64_t position, float total) const { dots(position) = total; }
};

struct SoftmaxGradient {
  View<const float, 3> y, dy;
  View<const float, 1> dots;
  View<float, 3> dx;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    dx(n, c, i) = y(n, c, i) * (dy(n, c, i) - dots(n * y.dim(2) + i));
  }
};

int softmax_axis(Setup& s, const Port& scores) {
  const Options o = s.options("softmax_param");
  o.hint("engine");
  return scores.axis(o, "axis");
}

class Softmax : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    axis_ = ClassAxis(x.shape(), softmax_axis(s, x));
    x.seen_as(axis_.shape());
    s.backward_reads({s.top(0, x.shape()).seen_as(axis_.shape()).bounded(0, 1)});
  }

  void forward(Run& r) const override {
    const Tensor kept = r.temporary({axis_.positions(), 2});
    r.reduce(axis_.positions(), axis_.classes, SumExponentials{r.bottom(0), kept},
             axis_.adjacent());
    r.for_each(axis_.shape(), Probabilities{r.bottom(0), kept, r.top(0)});
  }

  void backward(Run& r) const override {
    const Tensor dots = r.temporary({axis_.positions()});
    r.reduce(axis_.positions(), axis_.classes, WeighGradient{r.top(0), r.top_diff(0), dots},
             axis_.adjacent());
    r.for_each(axis_.shape(), SoftmaxGradient{r.top(0), r.top_diff(0), dots, r.bottom_diff(0)});
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("Softmax", w.bottoms(), {{"axis", w.axis(w.options("softmax_param"))}}));
  }

  ClassAxis axis_;
};
MINI_REGISTER_LAYER("Softmax", Softmax)
    .traits({.gives_probabilities = true})
    .doc("`y = exp(x) / sum(exp(x))` along `axis`.")
    .example("", {{2, 5, 3}})
    .example("", {{2, 700}});

// For label smoothing: how far a position's mean score lies below its maximum.
struct MeanShortfall {
  View<const float, 3> x;
  View<const float, 2> kept;
  View<float, 1> shortfalls;

  MINI_KERNEL float operator()(int64_t position, int64_t c) const {
    return kept(position, 0) - at_position(x, position, c);
  }
  MINI_KERNEL void finish(int64_t position, float total) const {
    shortfalls(position) = total / static_cast<float>(x.dim(1));
  }
};

// With smoothing s, the target is 1 - s on the label, plus s spread over all classes.
struct SumLosses {
  View<const float, 3> x;
  View<const float, 1> labels;
  View<const float, 2> kept;
  View<float, 1> loss, divisor;
  IgnoredLabel ignored;
  Normalizer normalizer;
  float smoothing;
  View<const float, 1> shortfalls;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    const float label = labels(position);
    if (ignored(label)) return {};
    // Caffe floors the probability at FLT_MIN. The comparison lets NaN through.
    constexpr float kMostLoss = 87.336544F;
    const float cost =
        logf(kept(position, 1)) - (at_position(x, position, label) - kept(position, 0));
    if (smoothing == 0) return {cost > kMostLoss ? kMostLoss : cost, 1};
    const float mean_cost = logf(kept(position, 1)) + shortfalls(position);
    return {(1 - smoothing) * cost + smoothing * mean_cost, 1};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally);
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

struct LossGradient {
  View<const float, 3> x;
  View<const float, 1> labels;
  View<const float, 2> kept;
  View<const float, 1> weight, divisor;
  View<float, 3> dx;
  IgnoredLabel ignored;
  float on_label, on_others;  // the target

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    const int64_t position = n * x.dim(2) + i;
    const float label = labels(position);
    const float error = probability(kept, position, x(n, c, i)) -
                        (static_cast<float>(c) == label ? on_label : on_others);
    dx(n, c, i) = ignored(label) ? 0 : error * (weight(0) / divisor(0));
  }
};

class SoftmaxWithLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    const int axis = softmax_axis(s, x);
    axis_ = ClassAxis(x.shape(), axis);
    x.seen_as(axis_.shape());
    const Port labels = declare_labels(s, x, axis, "loss_param");
    const Options o = s.options("loss_param");
    ignored_ = ignored_label(o);
    normalizer_ = Normalizer::from(o, axis_.outer, axis_.positions(), "VALID");
    smoothing_ = o.real("label_smoothing");
    if (smoothing_ < 0 || smoothing_ > 1) {
      o.refuse("label_smoothing", cat("label_smoothing is ", smoothing_),
               "set it between 0 and 1; 0.1 is usual");
    }
    s.loss();
    if (s.top_count() > 1) s.top(1, x.shape()).seen_as(axis_.shape()).no_gradient();
    const Port kept = s.scratch({axis_.positions(), 2});
    s.backward_reads({x, labels, kept, s.scratch({1})});
  }

  void forward(Run& r) const override {
    r.reduce(axis_.positions(), axis_.classes, SumExponentials{r.bottom(0), r.scratch(0)},
             axis_.adjacent());
    SumLosses losses{r.bottom(0),  r.bottom(1), r.scratch(0), r.top(0),
                     r.scratch(1), ignored_,    normalizer_,  smoothing_};
    if (smoothing_ > 0) {
      const Tensor shortfalls = r.temporary({axis_.positions()});
      r.reduce(axis_.positions(), axis_.classes,
               MeanShortfall{r.bottom(0), r.scratch(0), shortfalls}, axis_.adjacent());
      losses.shortfalls = shortfalls;
    }
    r.reduce(1, axis_.positions(), losses);
    if (r.count(Role::top) > 1)
      r.for_each(axis_.shape(), Probabilities{r.bottom(0), r.scratch(0), r.top(1)});
  }

  void backward(Run& r) const override {
    const float spread = smoothing_ / static_cast<float>(axis_.classes);
    r.for_each(axis_.shape(),
               LossGradient{r.bottom(0), r.bottom(1), r.scratch(0), r.top_diff(0), r.scratch(1),
                            r.bottom_diff(0), ignored_, 1 - smoothing_ + spread, spread});
  }

  ClassAxis axis_;
  IgnoredLabel ignored_;
  Normalizer normalizer_;
  float smoothing_ = 0;
};
MINI_REGISTER_LAYER("SoftmaxWithLoss", SoftmaxWithLoss)
    .traits({.scores_classes = true,
             .deploys_as = "Softmax",
             .deploy_options =
                 [](const Options& loss, Options& layer) {
                   softmax_along(loss.child("softmax_param"), layer);
                 }})
    .doc(
        "The sum of `-log(softmax(x)[label])`, which is PyTorch's cross-entropy. Its "
        "`normalization` is by default VALID, which divides by the number of labels that are "
        "not ignored. With `label_smoothing: s` the target is 1 - s on the label, plus s spread"
        " over all classes. A second top gets the probabilities.")
    .example("", {{4, 5}, {4}}, 2)
    .example("loss_weight: 3 loss_param { ignore_label: 255 }", {{2, 3, 4, 2}, {2, 1, 4, 2}})
    .example("loss_param { label_smoothing: 0.2 ignore_label: 9 }", {{3, 4, 2}, {3, 2}});

}  // namespace
}  // namespace mini
