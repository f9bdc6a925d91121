// InfogainLoss: a softmax, and then the log of each class's probability weighed by the label's row
// of a matrix. The matrix comes from a file, or is the third bottom.
#include "core/formats/blob_file.h"
#include "layers/loss/exponentials.h"

namespace mini {
namespace {

// Keeps for each position its cost, and the sum of its row of the matrix.
struct WeighClasses {
  View<const float, 3> x;
  View<const float, 1> labels;
  View<const float, 2> matrix, kept;
  View<float, 2> weighed;
  IgnoredLabel ignored;

  MINI_KERNEL Pack<2> operator()(int64_t position, int64_t c) const {
    const float label = labels(position);
    if (ignored(label)) return {};
    const float p = probability(kept, position, at_position(x, position, c));
    const float gain = matrix(label, c);
    return {{-gain * logf(greater(p, 1e-20F)), gain}};  // floored as in Caffe; NaN passes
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
  View<const float, 3> x;
  View<const float, 1> labels;
  View<const float, 2> matrix, kept, weighed;
  View<const float, 1> weight, divisor;
  View<float, 3> dx;
  IgnoredLabel ignored;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    const int64_t position = n * x.dim(2) + i;
    const float label = labels(position);
    const float expected = probability(kept, position, x(n, c, i)) * weighed(position, 1);
    dx(n, c, i) = ignored(label) ? 0 : (expected - matrix(label, c)) * (weight(0) / divisor(0));
  }
};

class InfogainLoss : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("infogain_loss_param");
    const Port x = s.bottom(0);
    const int axis = x.axis(o, "axis");
    axis_ = ClassAxis(x.shape(), axis);
    x.seen_as(axis_.shape());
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
    if (s.top_count() > 1) s.top(1, x.shape()).seen_as(axis_.shape()).no_gradient();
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
    const Tensor x = r.bottom(0);
    const Tensor kept = r.scratch(0);
    r.reduce(axis_.positions(), axis_.classes, SumExponentials{x, kept}, axis_.adjacent());
    r.reduce(axis_.positions(), axis_.classes,
             WeighClasses{x, r.bottom(1), matrix(r), kept, r.scratch(1), ignored_},
             axis_.adjacent());
    r.reduce(1, axis_.positions(),
             SumCosts{r.bottom(1), r.scratch(1), r.top(0), r.scratch(2), ignored_, normalizer_});
    if (r.count(Role::top) > 1) r.for_each(axis_.shape(), Probabilities{x, kept, r.top(1)});
  }

  void backward(Run& r) const override {
    r.for_each(axis_.shape(),
               ScoreGradient{r.bottom(0), r.bottom(1), matrix(r), r.scratch(0), r.scratch(1),
                             r.top_diff(0), r.scratch(2), r.bottom_diff(0), ignored_});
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
    .example("loss_param { ignore_label: 9 }", {{3, 4, 2}, {3, 2}, {4, 4}}, 2);

}  // namespace
}  // namespace mini
