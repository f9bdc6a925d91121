// InfogainLoss: a softmax, and then the log of each class's probability weighed by the label's row
// of a matrix. The matrix comes from a file, or is the third bottom.
#include "core/formats/blob_file.h"
#include "layers/loss/exponentials.h"

namespace mini {
namespace {

// Keeps for each position its cost, and the sum of its row of the matrix.
struct WeighClasses {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View32<const float, 2> matrix;
  View<const float, 2> kept;
  View<float, 2> weighed;
  ClassAxis axis;
  IgnoredLabel ignored;

  MINI_KERNEL Pack<2> operator()(int64_t position, int64_t group) const {
    const float label = labels(position);
    if (ignored(label)) return {};
    const int row = axis.class_of(label);
    const float max = kept(position, 0);
    const float log_sum = logf(kept(position, 1));
    Pack<2> sums;
    const auto add = [&](int c, float score) {
      constexpr float kMostCost = 46.0517F;  // Caffe floors the probability at 1e-20
      const float gain = matrix(row, c);
      const float cost = log_sum - (score - max);
      sums[0] += gain * (cost > kMostCost ? kMostCost : cost);
      sums[1] += gain;
    };
    axis.each_class(position, group, add, x);
    return sums;
  }
  MINI_KERNEL void finish(int64_t position, const Pack<2>& sums) const {
    weighed(position, 0) = sums[0];
    weighed(position, 1) = sums[1];
  }
};

struct SumCosts {
  View<const float, 1> labels;
  View<const float, 2> weighed;
  View<float, 1> loss, divisor;
  IgnoredLabel ignored;
  Normalizer normalizer;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    return ignored(labels(position)) ? Tally{} : Tally{weighed(position, 0), 1};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally);
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

struct ScoreGradient {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View32<const float, 2> matrix;
  View<const float, 2> kept, weighed;
  View<const float, 1> weight, divisor;
  View<Real, 1> dx;
  ClassAxis axis;
  IgnoredLabel ignored;

  struct Position {
    Probability probability;
    float gains;
    int label;  // -1 if it is ignored
  };

  MINI_KERNEL void operator()(int64_t run) const { axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack = x.load<N>(first);
    const float scale = weight(0) / divisor(0);
    const auto about = [&](int64_t position) {
      const float label = labels(position);
      return Position{Probability::at(kept, position), weighed(position, 1),
                      ignored(label) ? -1 : axis.class_of(label)};
    };
    axis.walk<N>(first, about, [&](int k, int c, Position at) {
      pack[k] =
          at.label < 0 ? 0 : (at.probability(pack[k]) * at.gains - matrix(at.label, c)) * scale;
    });
    dx.store(pack, first);
  }
};

class InfogainLoss : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("infogain_loss_param");
    const Port x = s.bottom(0);
    const int axis = x.axis(o, "axis");
    axis_ = declare_scores(x, axis);
    std::vector<Slot> reads = {x, declare_labels(s, x, axis, "loss_param")};
    if (s.bottom_count() > 2) {
      reads.push_back(s.bottom(2).finite().no_gradient().seen_as(square()));
    } else if (o.has("source")) {
      read_matrix(o.path("source"));
    } else {
      o.refuse("", "InfogainLoss has no matrix",
               "give infogain_loss_param.source, or a third bottom");
    }
    ignored_ = ignored_label(s.options("loss_param"));
    normalizer_ =
        Normalizer::from(s.options("loss_param"), axis_.outer, axis_.positions(), "VALID");
    s.loss();
    if (s.top_count() > 1) declare_probabilities(s, 1, axis_).no_gradient();
    for (const Shape& shape : {Shape{axis_.positions(), 2}, Shape{axis_.positions(), 2}, Shape{1}})
      reads.push_back(s.scratch(shape));
    s.backward_reads(reads);
  }

  void read_matrix(const std::string& path) {
    Array stored = read_blob_file(path, "infogain matrix");
    if (stored.shape.count() != square().count()) {
      throw Error({.code = Code::shape_mismatch,
                   .message = cat(path, " holds the shape ", stored.shape, ", and the scores have ",
                                  axis_.classes, " classes"),
                   .help = "give a matrix with a row and a column for each class",
                   .expected_shape = square().dims(),
                   .actual_shape = stored.shape.dims()});
    }
    stored_ = std::move(stored.values);
  }

  void forward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    const Tensor x = flat(r.bottom(0));
    const Tensor kept = r.scratch(0);
    axis.reduce(r, SumExponentials{x, kept, axis});
    axis.reduce(r, WeighClasses{x, r.bottom(1), matrix(r), kept, r.scratch(1), axis, ignored_});
    r.reduce(1, axis_.positions(),
             SumCosts{r.bottom(1), r.scratch(1), r.top(0), r.scratch(2), ignored_, normalizer_});
    if (r.count(Role::top) > 1)
      r.for_each(axis.runs(), Probabilities{x, kept, flat(r.top(1)), axis});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    r.for_each(axis.runs(),
               ScoreGradient{flat(r.bottom(0)), r.bottom(1), matrix(r), r.scratch(0), r.scratch(1),
                             r.top_diff(0), r.scratch(2), flat(r.bottom_diff(0)), axis, ignored_});
  }

  Shape square() const { return {axis_.classes, axis_.classes}; }
  Tensor matrix(Run& r) const {
    return stored_.empty() ? r.bottom(2) : r.constant(stored_).reshaped(square());
  }

  ClassAxis axis_;
  IgnoredLabel ignored_;
  Normalizer normalizer_;
  std::vector<float> stored_;
};
MINI_REGISTER_LAYER("InfogainLoss", InfogainLoss)
    .traits({.deploys_as = "Softmax",
             .deploy_options =
                 [](const Options& loss, Options& layer) {
                   softmax_along(loss.child("infogain_loss_param"), layer);
                 }})
    .doc(
        "The sum over the classes c of `-H[label, c] * log(softmax(x)[c])`, normalised as in "
        "SoftmaxWithLoss. The matrix H comes from `source` or from bottom 2.")
    .example("loss_param { ignore_label: 9 }", {{3, 4, 2}, {3, 2}, {4, 4}}, 2)
    .example("", {{3, 19}, {3}, {19, 19}});

}  // namespace
}  // namespace mini
