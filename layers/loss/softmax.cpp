// Softmax, alone and under the negative log-likelihood.
#include "layers/loss/exponentials.h"

namespace mini {
namespace {

struct WeighGradient {
  View<const float, 1> y, dy;
  View<float, 1> dots;
  ClassAxis axis;

  MINI_KERNEL float operator()(int64_t position, int64_t group) const {
    float dot = 0;
    axis.each_class(
        position, group, [&](int64_t /*c*/, float p, float g) { dot += p * g; }, y, dy);
    return dot;
  }
  MINI_KERNEL void finish(int64_t position, float total) const { dots(position) = total; }
};

struct SoftmaxGradient {
  View<const float, 1> y, dy, dots;
  View<Real, 1> dx;
  ClassAxis axis;

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, axis.count()); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    const Pack<N> p = y.load<N>(first);
    Pack<N> g = dy.load<N>(first);
    axis.walk<N>(
        first, [&](int64_t position) { return dots(position); },
        [&](int k, int /*c*/, float dot) { g[k] = p[k] * (g[k] - dot); });
    dx.store(g, first);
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
    axis_ = declare_scores(x, softmax_axis(s, x));
    s.backward_reads({declare_probabilities(s, 0, axis_).bounded(0, 1)});
  }

  void forward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Tensor kept = r.temporary({axis.positions(), 2});
    axis.reduce(r, SumExponentials{x, kept, axis});
    r.for_each(axis.runs(), Probabilities{x, kept, flat(r.top(0)), axis});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.top(0));
    const Tensor y = flat(r.top(0));
    const Tensor dy = flat(r.top_diff(0));
    const Tensor dots = r.temporary({axis.positions()});
    axis.reduce(r, WeighGradient{y, dy, dots, axis});
    r.for_each(axis.runs(), SoftmaxGradient{y, dy, dots, flat(r.bottom_diff(0)), axis});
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
    .example("", {{2, 40, 3}})
    .example("softmax_param { axis: 2 }", {{2, 3, 16}})
    .example("", {{3, 21}})
    .example("", {{2, 700}});

// For label smoothing: how far a position's mean score lies below its maximum.
struct MeanShortfall {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View<float, 1> shortfalls;
  ClassAxis axis;

  MINI_KERNEL float operator()(int64_t position, int64_t group) const {
    const float max = kept(position, 0);
    float sum = 0;
    axis.each_class(
        position, group, [&](int64_t /*c*/, float score) { sum += max - score; }, x);
    return sum;
  }
  MINI_KERNEL void finish(int64_t position, float total) const {
    shortfalls(position) = total / static_cast<float>(axis.classes);
  }
};

// With smoothing s, the target is 1 - s on the label, plus s spread over all classes.
struct SumLosses {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View<float, 2> kept;
  View<float, 1> loss, divisor;
  ClassAxis axis;
  IgnoredLabel ignored;
  Normalizer normalizer;
  float smoothing;
  bool alone;  // no kernel ran before, so this one fills `kept`
  View<const float, 1> shortfalls;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    const float label = labels(position);
    const Exponentials all = alone ? exponentials_of(x, axis, position, 0)
                                   : Exponentials{kept(position, 0), kept(position, 1)};
    if (alone) kept.store(Pack<2>{{all.max, all.sum}}, position, 0);
    if (ignored(label)) return {};
    // Caffe floors the probability at FLT_MIN. The comparison lets NaN through.
    constexpr float kMostLoss = 87.336544F;
    const float cost = logf(all.sum) - (x(axis.offset(position, axis.class_of(label))) - all.max);
    if (smoothing == 0) return {cost > kMostLoss ? kMostLoss : cost, 1};
    const float mean_cost = logf(all.sum) + shortfalls(position);
    return {(1 - smoothing) * cost + smoothing * mean_cost, 1};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally);
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

struct LossGradient {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View<const float, 2> kept;
  View<const float, 1> weight, divisor;
  View<Real, 1> dx;
  ClassAxis axis;
  IgnoredLabel ignored;
  float on_label, on_others;  // the target

  struct Position {
    Probability probability;
    int label;  // -1 if it is ignored
  };

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, axis.count()); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack = x.load<N>(first);
    const float scale = weight(0) / divisor(0);
    const auto about = [&](int64_t position) {
      const float label = labels(position);
      return Position{Probability::at(kept, position), ignored(label) ? -1 : axis.class_of(label)};
    };
    axis.walk<N>(first, about, [&](int k, int c, Position at) {
      const float target = c == at.label ? on_label : on_others;
      pack[k] = at.label < 0 ? 0 : (at.probability(pack[k]) - target) * scale;
    });
    dx.store(pack, first);
  }
};

class SoftmaxWithLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    const int axis = softmax_axis(s, x);
    axis_ = declare_scores(x, axis);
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
    if (s.top_count() > 1) declare_probabilities(s, 1, axis_).no_gradient();
    const Port kept = s.scratch({axis_.positions(), 2});
    s.backward_reads({x, labels, kept, s.scratch({1})});
  }

  void forward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Tensor kept = r.scratch(0);
    const bool alone = axis.groups() == 1 && smoothing_ == 0;
    if (!alone) axis.reduce(r, SumExponentials{x, kept, axis});
    SumLosses losses{x,    r.bottom(1), kept,        r.top(0),   r.scratch(1),
                     axis, ignored_,    normalizer_, smoothing_, alone};
    if (smoothing_ > 0) {
      const Tensor shortfalls = r.temporary({axis.positions()});
      axis.reduce(r, MeanShortfall{x, kept, shortfalls, axis});
      losses.shortfalls = shortfalls;
    }
    r.reduce(1, axis.positions(), losses);
    if (r.count(Role::top) > 1)
      r.for_each(axis.runs(), Probabilities{x, kept, flat(r.top(1)), axis});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const float spread = smoothing_ / static_cast<float>(axis.classes);
    r.for_each(axis.runs(), LossGradient{flat(r.bottom(0)), r.bottom(1), r.scratch(0),
                                         r.top_diff(0), r.scratch(1), flat(r.bottom_diff(0)), axis,
                                         ignored_, 1 - smoothing_ + spread, spread});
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
    .example("loss_param { label_smoothing: 0.2 ignore_label: 9 }", {{3, 4, 2}, {3, 2}})
    .example("", {{3, 43}, {3}});

}  // namespace
}  // namespace mini
