// Softmax, alone and under the negative log-likelihood. Probabilities are not kept: each position's
// maximum and sum of exponentials give them again.
#include <cfloat>

#include "layers/loss/classes.h"

namespace mini {
namespace {

// The sum of exp(x - max) over some scores. Two combine in one pass, without overflow.
struct Exponentials {
  float max = -FLT_MAX;  // not -inf, which a masked score would turn into NaN
  float sum = 0;

  MINI_KERNEL friend Exponentials operator+(const Exponentials& a, const Exponentials& b) {
    const float less = expf(-fabsf(a.max - b.max));
    return a.max < b.max ? Exponentials{b.max, b.sum + a.sum * less}
                         : Exponentials{a.max, a.sum + b.sum * less};
  }
};

struct SumExponentials {
  View<const float, 3> x;
  View<float, 2> kept;

  MINI_KERNEL Exponentials operator()(int64_t position, int64_t c) const {
    const float score = at_position(x, position, c);
    return score == -INFINITY ? Exponentials{} : Exponentials{score, 1};
  }
  MINI_KERNEL void finish(int64_t position, const Exponentials& total) const {
    kept(position, 0) = total.max;
    kept(position, 1) = total.sum;
  }
};

MINI_KERNEL float probability(const View<const float, 2>& kept, int64_t position, float score) {
  return expf(score - kept(position, 0)) / kept(position, 1);
}

struct Probabilities {
  View<const float, 3> x;
  View<const float, 2> kept;
  View<float, 3> y;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    y(n, c, i) = probability(kept, n * x.dim(2) + i, x(n, c, i));
  }
};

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
    s.backward_reads({s.top(0, x.shape()).seen_as(axis_.shape())});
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

  ClassAxis axis_;
};
MINI_REGISTER_LAYER("Softmax", Softmax);

struct SumLosses {
  View<const float, 3> x;
  View<const float, 1> labels;
  View<const float, 2> kept;
  View<float, 1> loss, divisor;
  IgnoredLabel ignored;
  Normalizer normalizer;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    const float label = labels(position);
    if (ignored(label)) return {};
    // Caffe floors the probability at FLT_MIN. The comparison lets NaN through.
    constexpr float kMostLoss = 87.336544F;
    const float cost =
        logf(kept(position, 1)) - (at_position(x, position, label) - kept(position, 0));
    return {cost > kMostLoss ? kMostLoss : cost, 1};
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

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    const int64_t position = n * x.dim(2) + i;
    const float label = labels(position);
    const float error =
        probability(kept, position, x(n, c, i)) - (static_cast<float>(c) == label ? 1.0F : 0.0F);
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
    ignored_ = ignored_label(s.options("loss_param"));
    normalizer_ =
        Normalizer::from(s.options("loss_param"), axis_.outer, axis_.positions(), "VALID");
    s.loss();
    if (s.top_count() > 1) s.top(1, x.shape()).seen_as(axis_.shape()).no_gradient();
    const Port kept = s.scratch({axis_.positions(), 2});
    s.backward_reads({x, labels, kept, s.scratch({1})});
  }

  void forward(Run& r) const override {
    r.reduce(axis_.positions(), axis_.classes, SumExponentials{r.bottom(0), r.scratch(0)},
             axis_.adjacent());
    r.reduce(1, axis_.positions(),
             SumLosses{r.bottom(0), r.bottom(1), r.scratch(0), r.top(0), r.scratch(1), ignored_,
                       normalizer_});
    if (r.count(Role::top) > 1)
      r.for_each(axis_.shape(), Probabilities{r.bottom(0), r.scratch(0), r.top(1)});
  }

  void backward(Run& r) const override {
    r.for_each(axis_.shape(), LossGradient{r.bottom(0), r.bottom(1), r.scratch(0), r.top_diff(0),
                                           r.scratch(1), r.bottom_diff(0), ignored_});
  }

  ClassAxis axis_;
  IgnoredLabel ignored_;
  Normalizer normalizer_;
};
MINI_REGISTER_LAYER("SoftmaxWithLoss", SoftmaxWithLoss);

}  // namespace
}  // namespace mini
