// SoftmaxWithLoss. A position costs the sum over its classes of -q log p, where p is the softmax
// and q is the class's weight times its smoothed target. The gradient is p times the sum of q, less
// q.
#include <numeric>

#include "core/net/class_weights.h"
#include "layers/loss/cross_entropy.h"

namespace mini {
namespace {

// Where q is not just the label's: gives each position its cost, its sum of q, and what it counts.
struct WeighCosts {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View<float, 2> weighed;
  Targets targets;
  Shares shares;
  float all_weights;

  MINI_KERNEL Pack<4> operator()(int64_t position, int64_t group) const {
    const float max = kept(position, 0);
    const float log_sum = logf(kept(position, 1));
    Pack<4> sums;
    targets.each_class(position, group, x, [&](int c, float score, float target) {
      const float cost = log_sum - (score - max);
      const float weight = shares.weight(c);
      const float q = weight * (shares.kept * target + shares.spread);
      sums = sums + Pack<4>{{q == 0 ? 0 : q * cost, weight * target, target, 0}};
    });
    return sums;
  }
  MINI_KERNEL void finish(int64_t position, const Pack<4>& sums) const {
    const Pack<4> counted{{sums[0], shares.kept * sums[1] + shares.spread * all_weights,
                           targets.soft ? 1 : sums[1], 0}};
    weighed.store(sums[2] > 0 ? counted : Pack<4>{}, position, 0);
  }
};

struct SumLosses {
  View<const Real, 1> x;
  View<float, 2> kept;
  View<float, 1> loss, divisor;
  Targets targets;
  Shares shares;
  Normalizer normalizer;
  bool alone;  // no kernel ran before, so this one fills `kept`
  bool spreads;
  View<const float, 2> weighed;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    if (spreads) return {weighed(position, 0), weighed(position, 2)};
    const Exponentials all = alone ? exponentials_of(x, targets.axis, position, 0)
                                   : Exponentials{kept(position, 0), kept(position, 1)};
    if (alone) kept.store(Pack<2>{{all.max, all.sum}}, position, 0);
    const int label = targets.label(position);
    if (label < 0) return {};
    const float weight = shares.weight(label);
    return {weight * cost_of(x(targets.axis.offset(position, label)), all), weight};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally);
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

struct LossGradient {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View<const float, 1> weight, divisor;
  View<Real, 1> dx;
  Targets targets;
  Shares shares;
  bool spreads;
  View<const float, 2> weighed;

  struct Position {
    Probability probability;
    float mass;  // the sum of q
    int label;
  };

  MINI_KERNEL void operator()(int64_t run) const { targets.axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack = x.load<N>(first);
    const Pack<N> soft = targets.soft_pack<N>(first);
    const float scale = weight(0) / divisor(0);
    const auto about = [&](int64_t position) {
      const int label = targets.label(position);
      const float mass = spreads ? weighed(position, 1) : label < 0 ? 0 : shares.weight(label);
      return Position{Probability::at(kept, position), mass, label};
    };
    targets.axis.walk<N>(first, about, [&](int k, int c, Position at) {
      const float target = c == at.label ? 1 : soft[k];
      const float q =
          spreads ? shares.weight(c) * (shares.kept * target + shares.spread) : at.mass * target;
      pack[k] = at.mass == 0 ? 0 : (at.probability(pack[k]) * at.mass - q) * scale;
    });
    dx.store(pack, first);
  }
};

class SoftmaxWithLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    const int axis = softmax_axis(s, x);
    axis_ = declare_scores(x, axis);
    targets_.emplace(s, x, axis);
    const Options o = s.options("loss_param");
    normalizer_ = Normalizer::from(o, axis_.outer, axis_.positions(), "VALID");
    smoothing_ = o.real("label_smoothing");
    if (smoothing_ < 0 || smoothing_ > 1) {
      o.refuse("label_smoothing", cat("label_smoothing is ", smoothing_),
               "set it between 0 and 1; 0.1 is usual");
    }
    weights_ = class_weights(s.node(), o, axis_.classes);
    spreads_ = smoothing_ > 0 || targets_->is_soft();

    s.loss();
    if (s.top_count() > 1) declare_probabilities(s, 1, axis_).no_gradient();
    std::vector<Slot> reads = {x, s.bottom(1), s.scratch({axis_.positions(), 2}), s.scratch({1})};
    if (spreads_) reads.push_back(s.scratch({axis_.positions(), 4}));
    s.backward_reads(reads);
    if (!spreads_ && s.top_count() < 2)
      s.node().in_chunks = WholeLabels{*targets_, normalizer_, weights_};
  }

  void forward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Tensor kept = r.scratch(0);
    const bool alone = axis.groups == 1 && !spreads_;
    if (!alone) axis.reduce(r, SumExponentials{x, kept, axis});
    SumLosses losses{x,         kept,        r.top(0), r.scratch(1), targets_->in(r, axis),
                     shares(r), normalizer_, alone,    spreads_};
    if (spreads_) {
      const double all = weights_.empty() ? static_cast<double>(axis.classes)
                                          : std::accumulate(weights_.begin(), weights_.end(), 0.0);
      axis.reduce(r, WeighCosts{x, kept, r.scratch(2), losses.targets, losses.shares,
                                static_cast<float>(all)});
      losses.weighed = r.scratch(2);
    }
    r.reduce(1, axis.positions(), losses);
    if (r.count(Role::top) > 1)
      r.for_each(axis.runs(), Probabilities{x, kept, flat(r.top(1)), axis});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    LossGradient gradient{
        flat(r.bottom(0)),      r.scratch(0),          r.top_diff(0), r.scratch(1),
        flat(r.bottom_diff(0)), targets_->in(r, axis), shares(r),     spreads_};
    if (spreads_) gradient.weighed = r.scratch(2);
    r.for_each(axis.runs(), gradient);
  }

  Shares shares(Run& r) const {
    Shares made{.weighted = !weights_.empty(),
                .kept = 1 - smoothing_,
                .spread = smoothing_ / static_cast<float>(axis_.classes)};
    if (made.weighted) made.weights = r.constant(weights_);
    return made;
  }

  ClassAxis axis_;
  std::optional<TargetsPort> targets_;
  Normalizer normalizer_;
  std::vector<float> weights_;
  float smoothing_ = 0;
  bool spreads_ = false;
};
MINI_REGISTER_LAYER("SoftmaxWithLoss", SoftmaxWithLoss)
    .traits({.scores_classes = true,
             .takes_soft_labels = true,
             .deploys_as = "Softmax",
             .deploy_options =
                 [](const Options& loss, Options& layer) {
                   softmax_along(loss.child("softmax_param"), layer);
                 }})
    .doc(
        "The sum of `-log(softmax(x)[label])`, which is PyTorch's cross-entropy. Its "
        "`normalization` is by default VALID, which divides by the number of labels that are "
        "not ignored. With `label_smoothing: s` the target is 1 - s on the label, plus s spread"
        " over all classes. With `soft_labels`, bottom 1 may have the shape of the scores and hold "
        "probabilities. Each class's terms can have a [weight](nets.md#unbalanced-classes), and "
        "VALID then divides by the weights of whole labels. A second top gets the probabilities.")
    .example("", {{4, 5}, {4}}, 2)
    .example("loss_weight: 3 loss_param { ignore_label: 255 }", {{2, 3, 4, 2}, {2, 1, 4, 2}})
    .example("loss_param { label_smoothing: 0.2 ignore_label: 9 class_weight: [1, 2, 0.5, 3] }",
             {{3, 4, 2}, {3, 2}})
    .example("", {{3, 43}, {3}})
    .example("softmax_param { axis: -1 }", {{2, 3, 4}, {2, 3}})
    .example("loss_param { class_weight: [0.1, 0.2, 0] }", {{5, 3}, {5}})
    .example("loss_param { soft_labels: true }", {{2, 9, 3}, {2, 9, 3}});

}  // namespace
}  // namespace mini
