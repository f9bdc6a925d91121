// Normalize, from SSD: each pixel, or each whole image, is divided by its L2 norm and multiplied by
// a learned scale.
#include "layers/mini.h"

namespace mini {
namespace {

class Normalize : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("norm_param");
    const Port x = s.bottom(0).min_rank(2).any_type().channels_last();
    whole_images_ = o.flag("across_spatial");
    norms_ = {x.dim(0), whole_images_ ? 1 : x.shape().count(2), 1};
    eps_ = o.real("eps");
    if (eps_ < 0) o.refuse("eps", cat("eps is ", eps_), "use a small positive number");
    const Shape scales = o.flag("channel_shared") ? Shape{} : Shape{x.dim(1)};
    s.param(scales, o.has("scale_filler") ? Filler::from(o.child("scale_filler"), scales)
                                          : Filler::constant(1))
        .named("weight");
    s.top(0, x.shape()).any_type().channels_last();
    s.backward_reads({x, s.scratch({norms_[0], 1, norms_[1]})});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term x = r.bottom(0);
    const Term inverse = 1 / sqrt((x * x).sum(norms_) + eps_);
    r.write(r.scratch(0), inverse);
    r.write(r.top(0), x * inverse * r.param(0));
  }

  // The norm takes away the part of the gradient that lies along x.
  void backward(Run& r) const override {
    const Term x = r.bottom(0);
    const Term dy = r.top_diff(0);
    const Term inverse = r.scratch(0);
    const Term scales = r.param(0);
    const Term along = (dy * scales * x).sum(norms_) * (inverse * inverse);
    r.write(r.param_diff(0), (dy * x * inverse).sum(scales.dims()));
    r.write(r.bottom_diff(0), (dy * scales - x * along) * inverse);
  }

  void to_onnx(OnnxWriter& w) const override {
    const Integers axes = axes_from(1, whole_images_ ? w.in().rank() : 2);
    const auto squares = w.op("ReduceSumSquare", w.bottoms(), {{"axes", axes}});
    const auto unit = w.op("Div", {w.bottom(0), w.op("Sqrt", {w.affine(squares, 1, eps_)})});
    w.top(0, w.op("Mul", {unit, w.channel_param(0)}));
  }

  Dims norms_{};
  bool whole_images_ = true;
  float eps_ = 0;
};
MINI_REGISTER_LAYER("Normalize", Normalize)
    .doc(
        "`y = weight * x / sqrt(sum(x^2) + eps)`. The sum is over the channels of a pixel, or "
        "with `across_spatial` over the whole image.")
    .example("", {{2, 3, 2, 2}})
    .example("norm_param { across_spatial: false channel_shared: false }", {{2, 3, 2, 2}});

}  // namespace
}  // namespace mini
