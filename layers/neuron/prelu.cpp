// PReLU: a ReLU whose slope below zero is learned, for each channel or for all.
#include "layers/mini.h"

namespace mini {
namespace {

// Scales `in` wherever x is not positive: x itself in forward, its gradient in backward.
struct Leak {
  View<const float, 3> x, in;
  View<const float, 1> slopes;
  View<float, 3> out;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    out(n, c, i) = in(n, c, i) * (x(n, c, i) > 0 ? 1 : slopes(c));
  }
};

struct SlopeGradient {
  View<const float, 3> x, dy;
  View<float, 1> out;

  MINI_KERNEL float operator()(int64_t c, int64_t term) const {
    const float value = x(term / x.dim(2), c, term % x.dim(2));
    return value > 0 ? 0 : value * dy(term / x.dim(2), c, term % x.dim(2));
  }
  MINI_KERNEL void finish(int64_t c, float total) const { out(c) = total; }
};

class Prelu : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("prelu_param");
    const Port x = s.bottom(0).min_rank(2);
    const Shape slopes = o.flag("channel_shared") ? Shape{} : Shape{x.dim(1)};
    const Shape seen = {x.dim(0), slopes.count(), x.shape().count(1) / slopes.count()};
    s.param(slopes,
            o.has("filler") ? Filler::from(o.child("filler"), slopes) : Filler::constant(0.25))
        .named("weight");
    s.top(0, x.shape()).seen_as(seen);
    s.backward_reads({x.seen_as(seen)});
  }

  void forward(Run& r) const override {
    r.for_each(r.top(0).shape(), Leak{r.bottom(0), r.bottom(0), r.param(0), r.top(0)});
  }

  void backward(Run& r) const override {
    const Tensor x = r.bottom(0);
    r.reduce(x.dim(1), x.dim(0) * x.dim(2), SlopeGradient{x, r.top_diff(0), r.param_diff(0)});
    r.for_each(x.shape(), Leak{x, r.top_diff(0), r.param(0), r.bottom_diff(0)});
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("PRelu", {w.bottom(0), w.channel_param(0)}));
  }
};

MINI_REGISTER_LAYER("PReLU", Prelu)
    .doc(
        "`y = x` above 0, and `weight * x` elsewhere. The weight starts at 0.25, and there is "
        "one for each channel unless `channel_shared` is set.")
    .example("", {{2, 3, 4}})
    .example("prelu_param { channel_shared: true }", {{2, 3, 4}});

}  // namespace
}  // namespace mini
