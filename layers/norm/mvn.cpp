// MVN: gives each sample, or each of its channels, a mean of 0 and a variance of 1.
#include "layers/mini.h"

namespace mini {
namespace {

struct RowMean {
  View<const float, 2> x;
  View<float, 1> means;
  float factor;

  MINI_KERNEL float operator()(int64_t row, int64_t i) const { return x(row, i); }
  MINI_KERNEL void finish(int64_t row, float total) const { means(row) = factor * total; }
};

// For each row, the mean of a and the mean of a times (x - mean). With a = x - mean that is the
// variance.
struct Moments {
  View<const float, 2> x, a;
  View<const float, 1> means;
  View<float, 2> out;
  bool of_x;

  MINI_KERNEL Pack<2> operator()(int64_t row, int64_t i) const {
    const float centred = x(row, i) - means(row);
    const float factor = of_x ? centred : a(row, i);
    return {{factor, factor * centred}};
  }
  MINI_KERNEL void finish(int64_t row, const Pack<2>& sums) const {
    out.store(sums * (1 / static_cast<float>(x.dim(1))), row, 0);
  }
};

// Forward, or given the gradient's moments, backward.
struct Standardise {
  View<const float, 2> x, dy, moments, gradient_moments;
  View<const float, 1> means;
  View<float, 2> out;
  float eps;
  bool divides, backward;

  MINI_KERNEL void operator()(int64_t row, int64_t i) const {
    const float centred = x(row, i) - means(row);
    const float deviation = sqrtf(moments(row, 1));
    const float divisor = divides ? deviation + eps : 1;
    if (!backward) {
      out(row, i) = centred / divisor;
      return;
    }
    const float pull =
        divides && deviation > 0 ? centred * gradient_moments(row, 1) / (deviation * divisor) : 0;
    out(row, i) = (dy(row, i) - gradient_moments(row, 0) - pull) / divisor;
  }
};

class Mvn : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("mvn_param");
    divides_ = o.flag("normalize_variance");
    eps_ = o.real("eps");
    const int axis = o.flag("across_channels") ? 1 : 2;
    const Port x = s.bottom(0).min_rank(axis);
    const Shape seen = {x.shape().count(0, axis), x.shape().count(axis)};
    s.top(0, x.shape()).seen_as(seen);
    s.backward_reads({x.seen_as(seen), s.scratch({seen[0]}), s.scratch({seen[0], 2})});
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    r.reduce(x.dim(0), x.dim(1), RowMean{x, r.scratch(0), 1 / static_cast<float>(x.dim(1))});
    r.reduce(x.dim(0), x.dim(1), Moments{x, x, r.scratch(0), r.scratch(1), true});
    r.for_each(x.shape(),
               Standardise{x, {}, r.scratch(1), {}, r.scratch(0), r.top(0), eps_, divides_, false});
  }

  void backward(Run& r) const override {
    const Tensor x = r.bottom(0);
    const Tensor moments = r.temporary({x.dim(0), 2});
    r.reduce(x.dim(0), x.dim(1), Moments{x, r.top_diff(0), r.scratch(0), moments, false});
    r.for_each(x.shape(), Standardise{x, r.top_diff(0), r.scratch(1), moments, r.scratch(0),
                                      r.bottom_diff(0), eps_, divides_, true});
  }

  void to_onnx(OnnxWriter& w) const override {
    const Integers axes =
        axes_from(w.options("mvn_param").flag("across_channels") ? 1 : 2, w.in().rank());
    const auto x = w.op("Sub", {w.bottom(0), w.mean(w.bottom(0), axes)});
    if (!divides_) return w.top(0, x);
    const auto deviation = w.op("Sqrt", {w.mean(w.op("Mul", {x, x}), axes)});
    w.top(0, w.op("Div", {x, w.affine(deviation, 1, eps_)}));
  }

  bool divides_ = true;
  float eps_ = 0;
};
MINI_REGISTER_LAYER("MVN", Mvn)
    .doc(
        "`y = (x - mean) / (deviation + eps)` over each channel of each sample, or with "
        "`across_channels` over the whole sample.")
    .example("mvn_param { eps: 0.5 }", {{2, 3, 5}});

}  // namespace
}  // namespace mini
