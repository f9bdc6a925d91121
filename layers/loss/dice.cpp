// DiceLoss. With p the softmax and t the target, a class has the overlap I = sum(p t) and the size
// U = sum(p + t), over all the counted positions of the batch.
#include "layers/loss/targets.h"

namespace mini {
namespace {

struct CountPositions {
  View<const Real, 1> x;
  View<float, 1> counted;
  Targets targets;

  MINI_KERNEL float operator()(int64_t position, int64_t group) const {
    if (!targets.soft) return targets.label(position) >= 0 ? 1 : 0;
    float sum = 0;
    targets.each_class(position, group, x,
                       [&](int /*c*/, float /*score*/, float target) { sum += target; });
    return sum;
  }
  MINI_KERNEL void finish(int64_t position, float sum) const {
    counted(position) = sum > 0 ? 1 : 0;
  }
};

constexpr int kClassesAtOnce = 4;

// An output is a run of classes. With D = (2 I + smooth) / (U + smooth), each keeps D and
// 1 / (U + smooth).
template <class T>
struct SumOverlaps {
  View<const T, 1> x;
  View<const float, 2> kept;
  View<const float, 1> counted;
  View<float, 2> sums;
  Targets targets;
  float smooth;

  using Sums = Pack<2 * kClassesAtOnce>;

  MINI_KERNEL Sums operator()(int64_t run, int64_t position) const {
    const ClassAxis& axis = targets.axis;
    const int64_t first = run * kClassesAtOnce;
    const int64_t at = axis.offset(position, first);
    Pack<kClassesAtOnce> scores;
    Pack<kClassesAtOnce> soft;
    MINI_UNROLL
    for (int k = 0; k < kClassesAtOnce; ++k) {  // before any is used, so that all are in flight
      const bool real = first + k < axis.classes;
      scores[k] = x.template load_if<1>(real, at + k * axis.inner)[0];
      soft[k] = targets.given.load_if<1>(real && targets.soft, at + k * axis.inner)[0];
    }
    const float counts = counted(position);
    const int64_t label = targets.label(position) - first;
    const Probability probability = Probability::at(kept, position);
    Sums terms;
    MINI_UNROLL
    for (int k = 0; k < kClassesAtOnce; ++k) {
      const float p = counts == 0 ? 0 : probability(scores[k]);
      const float t = k == label ? counts : soft[k];
      terms[2 * k] = 2 * p * t;
      terms[2 * k + 1] = p + t;
    }
    return terms;
  }
  MINI_KERNEL void finish(int64_t run, const Sums& total) const {
    MINI_UNROLL
    for (int k = 0; k < kClassesAtOnce; ++k) {
      const float size = total[2 * k + 1] + smooth;
      if (const int64_t c = run * kClassesAtOnce + k; c < sums.dim(0))
        sums.store(Pack<2>{{(total[2 * k] + smooth) / size, 1 / size}}, c, 0);
    }
  }
};

struct MeanDice {
  View<const float, 2> sums;
  View<float, 1> loss;

  MINI_KERNEL float operator()(int64_t /*output*/, int64_t c) const { return 1 - sums(c, 0); }
  MINI_KERNEL void finish(int64_t /*output*/, float total) const {
    loss(0) = total / static_cast<float>(sums.dim(0));
  }
};

// Of a class's term of the loss, by one of its probabilities.
MINI_KERNEL float dice_slope(const View32<const float, 2>& sums, int c, float target) {
  const Pack<2> both = sums.load<2>(c, 0);
  return (both[0] - 2 * target) * both[1];
}

struct WeighSlopes {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View32<const float, 2> sums;
  View<float, 1> dots;
  Targets targets;

  MINI_KERNEL float operator()(int64_t position, int64_t group) const {
    const Probability probability = Probability::at(kept, position);
    float dot = 0;
    targets.each_class(position, group, x, [&](int c, float score, float target) {
      dot += probability(score) * dice_slope(sums, c, target);
    });
    return dot;
  }
  MINI_KERNEL void finish(int64_t position, float total) const { dots(position) = total; }
};

struct DiceGradient {
  View<const Real, 1> x;
  View<const float, 2> kept;
  View32<const float, 2> sums;
  View<const float, 1> counted, dots, weight;
  View<Real, 1> dx;
  Targets targets;

  struct Position {
    Probability probability;
    float dot, counted;
    int label;
  };

  MINI_KERNEL void operator()(int64_t run) const { targets.axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack = x.load<N>(first);
    const Pack<N> soft = targets.soft_pack<N>(first);
    const auto about = [&](int64_t position) {
      return Position{Probability::at(kept, position), dots(position), counted(position),
                      targets.label(position)};
    };
    targets.axis.walk<N>(first, about, [&](int k, int c, Position at) {
      const float slope = dice_slope(sums, c, c == at.label ? 1 : soft[k]);
      pack[k] = at.counted == 0 ? 0 : at.probability(pack[k]) * (slope - at.dot);
    });
    dx.store(pack * (weight(0) / static_cast<float>(sums.dim(0))), first);
  }
};

class DiceLoss : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0).min_rank(2);
    if (x.dim(1) < 2) {
      x.mismatch(cat("the scores ", x.shape(), " have one class, whose softmax is always 1"),
                 "give the background a class too, with num_output: 2");
    }
    axis_ = declare_scores(x, 1);
    targets_.emplace(s, x, 1);
    const Options o = s.options("dice_loss_param");
    smooth_ = o.real("smooth");
    if (!(smooth_ > 0 && is_finite(smooth_)))
      o.refuse("smooth", cat("smooth is ", smooth_),
               "set it above 0, for the classes that a batch lacks");
    s.loss();
    s.backward_reads({x, s.bottom(1), s.scratch({axis_.positions(), 2}),
                      s.scratch({axis_.classes, 2}), s.scratch({axis_.positions()})});
  }

  void forward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Targets targets = targets_->in(r, axis);
    axis.reduce(r, SumExponentials{x, r.scratch(0), axis});
    axis.reduce(r, CountPositions{x, r.scratch(2), targets});
    with_type(x.type(), [&]<class T>() {
      r.reduce(ceil_div(axis.classes, kClassesAtOnce), axis.positions(),
               SumOverlaps<T>{x, r.scratch(0), r.scratch(2), r.scratch(1), targets, smooth_},
               axis.inner == 1 ? Adjacent::outputs : Adjacent::terms);
    });
    r.reduce(1, axis.classes, MeanDice{r.scratch(1), r.top(0)});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Targets targets = targets_->in(r, axis);
    const Tensor dots = r.temporary({axis.positions()});
    axis.reduce(r, WeighSlopes{x, r.scratch(0), r.scratch(1), dots, targets});
    r.for_each(axis.runs(), DiceGradient{x, r.scratch(0), r.scratch(1), r.scratch(2), dots,
                                         r.top_diff(0), flat(r.bottom_diff(0)), targets});
  }

  ClassAxis axis_;
  std::optional<TargetsPort> targets_;
  float smooth_ = 1;
};
MINI_REGISTER_LAYER("DiceLoss", DiceLoss)
    .options("dice_loss_param", {{"smooth", 1.0}})
    .traits({.scores_classes = true, .takes_soft_labels = true, .deploys_as = "Softmax"})
    .doc(
        "The mean over the classes of `1 - (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + "
        "smooth)`. Here p is the softmax of bottom 0 along axis 1, and t is 1 where bottom 1 has "
        "that class. The sums go over the whole batch, without the ignored labels. A small class "
        "thus counts as much as a large one. It takes `soft_labels` as SoftmaxWithLoss does.")
    .example("loss_param { ignore_label: 255 }", {{2, 3, 4, 2}, {2, 1, 4, 2}})
    .example("", {{3, 19}, {3}})
    .example("loss_param { soft_labels: true } dice_loss_param { smooth: 0.1 }",
             {{2, 35, 2}, {2, 35, 2}});

}  // namespace
}  // namespace mini
