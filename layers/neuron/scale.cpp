// Scale and Bias: y = x * scale + bias, where the two span some axes of x and repeat along the
// others. The layer's own operand is a parameter or a second bottom. After a BatchNorm, that layer
// does Scale's work.
#include "layers/mini.h"

namespace mini {
namespace {

// All of these see x as [outer, span, inner].
struct Affine {
  View<const float, 3> x;
  View<const float, 1> scale, bias;
  View<float, 3> y;
  bool has_scale, has_bias;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    y(n, c, i) = x(n, c, i) * (has_scale ? scale(c) : 1) + (has_bias ? bias(c) : 0);
  }
};

struct SumGradients {
  View<const float, 3> x, dy;
  View<float, 1> dscale, dbias;
  bool has_scale, has_bias;

  MINI_KERNEL Pack<2> operator()(int64_t c, int64_t term) const {
    const int64_t n = term / x.dim(2);
    const int64_t i = term % x.dim(2);
    return {{dy(n, c, i) * x(n, c, i), dy(n, c, i)}};
  }
  MINI_KERNEL void finish(int64_t c, const Pack<2>& sums) const {
    if (has_scale) dscale(c) = sums[0];
    if (has_bias) dbias(c) = sums[1];
  }
};

template <bool Scales>
class AffineLayer : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options(Scales ? "scale_param" : "bias_param");
    const Port x = s.bottom(0);
    given_ = s.bottom_count() > 1;
    has_bias_ = !Scales || o.flag("bias_term");
    const int64_t asked = given_ ? s.bottom(1).rank() : o.integer("num_axes");
    if (asked == 0) o.hint("axis");
    const int first = asked == 0 ? 0 : x.axis(o, "axis");
    const int64_t end = asked == -1 ? x.rank() : first + asked;
    if (end < first || end > x.rank()) {
      x.mismatch(cat("the operand spans ", asked, " axes from axis ", first,
                     ", and the bottom has the shape ", x.shape()),
                 "correct axis or num_axes");
    }
    const Shape span = x.shape().slice(first, static_cast<int>(end));
    if (given_) {
      s.bottom(1).shaped(span, "the second bottom must match the first from `axis` on");
    } else {
      s.param(span, o.has("filler") ? Filler::from(o.child("filler"), span)
                                    : Filler::constant(Scales ? 1 : 0));
    }
    if (Scales && has_bias_) s.param(span, o.child("bias_filler"));
    const Shape seen = {x.shape().count(0, first), span.count(),
                        x.shape().count(static_cast<int>(end))};
    s.top(0, x.shape()).seen_as(seen);
    x.seen_as(seen);
    s.backward_reads(given_ ? std::vector<Slot>{x, s.bottom(1)} : std::vector<Slot>{x});
  }

  void forward(Run& r) const override {
    r.for_each(r.top(0).shape(),
               Affine{r.bottom(0), r.at(scale()), r.at(has_bias_ ? bias() : scale()), r.top(0),
                      Scales, has_bias_});
  }

  void backward(Run& r) const override {
    const Tensor dy = r.top_diff(0);
    r.reduce(dy.dim(1), dy.dim(0) * dy.dim(2),
             SumGradients{r.bottom(0), dy, r.at(scale().diff()),
                          r.at((has_bias_ ? bias() : scale()).diff()), Scales, has_bias_},
             dy.dim(2) == 1 ? Adjacent::outputs : Adjacent::terms);
    if (r.bottom_diff(0).wanted())
      r.for_each(dy.shape(), Affine{dy, r.at(scale()), {}, r.bottom_diff(0), Scales, false});
  }

  Slot scale() const { return given_ ? Slot{Role::bottom, 1} : Slot{Role::param, 0}; }
  Slot bias() const { return Scales ? Slot{Role::param, given_ ? 0 : 1} : scale(); }

  bool given_ = false;
  bool has_bias_ = false;
};

MINI_REGISTER_LAYER("Scale", AffineLayer<true>);
MINI_REGISTER_LAYER("Bias", AffineLayer<false>);

}  // namespace
}  // namespace mini
