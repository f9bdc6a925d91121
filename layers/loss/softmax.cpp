// Softmax.
#include "core/import/reader.h"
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
        position, group, [&](int /*c*/, float p, float g) { dot += p * g; }, y, dy);
    return dot;
  }
  MINI_KERNEL void finish(int64_t position, float total) const { dots(position) = total; }
};

struct SoftmaxGradient {
  View<const float, 1> y, dy, dots;
  View<Real, 1> dx;
  ClassAxis axis;

  MINI_KERNEL void operator()(int64_t run) const { axis.cover(*this, run); }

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

// Before opset 13 it takes all the axes from `axis` on as one.
MINI_REGISTER_IMPORT({"Softmax"}, [](OnnxReader& r) {
  Given x = r.in();
  const int axis = x.axis(r.integer("axis", r.opset() < 13 ? 1 : -1));
  if (r.opset() < 13 && x.shape.count(axis + 1) > 1)
    x = x.reshaped(x.shape.slice(0, axis) + Shape{x.shape.count(axis)});
  return r.net.add("Softmax", {x}, axis == 1 ? "" : cat("softmax_param { axis: ", axis, " }"))
      .reshaped(r.in().shape);
});

}  // namespace
}  // namespace mini
