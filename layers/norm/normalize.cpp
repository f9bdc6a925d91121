// Normalize, from SSD: each pixel, or each whole image, is divided by its L2 norm and multiplied by
// a learned scale.
#include "layers/mini.h"

namespace mini {
namespace {

// Blobs are seen as [image, channel, pixel]. A group is the elements that share a norm.
struct Groups {
  struct Place {
    int64_t n, c, i;
  };

  int64_t pixels;
  bool whole_images;

  MINI_KERNEL int64_t of(int64_t n, int64_t i) const { return whole_images ? n : n * pixels + i; }
  MINI_KERNEL Place member(int64_t group, int64_t k) const {
    return whole_images ? Place{group, k / pixels, k % pixels}
                        : Place{group / pixels, k, group % pixels};
  }
};

MINI_KERNEL float scale_at(const View<const float, 1>& scales, int64_t c) {
  return scales(scales.dim(0) == 1 ? 0 : c);
}

struct InverseNorms {
  View<const float, 3> x;
  View<float, 1> inverses;
  Groups groups;
  float eps;

  MINI_KERNEL float operator()(int64_t group, int64_t k) const {
    const Groups::Place at = groups.member(group, k);
    return x(at.n, at.c, at.i) * x(at.n, at.c, at.i);
  }
  MINI_KERNEL void finish(int64_t group, float total) const {
    inverses(group) = 1 / sqrtf(total + eps);
  }
};

struct Rescale {
  View<const float, 3> x;
  View<const float, 1> inverses, scales;
  View<float, 3> y;
  Groups groups;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    y(n, c, i) = x(n, c, i) * inverses(groups.of(n, i)) * scale_at(scales, c);
  }
};

// With a shared scale there is one output, which takes the terms of every channel.
struct ScaleGradient {
  View<const float, 3> x, dy;
  View<const float, 1> inverses;
  View<float, 1> dscales;
  Groups groups;

  MINI_KERNEL float operator()(int64_t output, int64_t term) const {
    const int64_t i = term % x.dim(2);
    const int64_t n = term / x.dim(2) % x.dim(0);
    const int64_t c = output + term / (x.dim(2) * x.dim(0));
    return dy(n, c, i) * x(n, c, i) * inverses(groups.of(n, i));
  }
  MINI_KERNEL void finish(int64_t output, float total) const { dscales(output) = total; }
};

// The part of the gradient that lies along x, which the norm takes away.
struct Projections {
  View<const float, 3> x, dy;
  View<const float, 1> inverses, scales;
  View<float, 1> along;
  Groups groups;

  MINI_KERNEL float operator()(int64_t group, int64_t k) const {
    const Groups::Place at = groups.member(group, k);
    return dy(at.n, at.c, at.i) * scale_at(scales, at.c) * x(at.n, at.c, at.i);
  }
  MINI_KERNEL void finish(int64_t group, float total) const {
    along(group) = total * inverses(group) * inverses(group);
  }
};

struct UnitGradient {
  View<const float, 3> x, dy;
  View<const float, 1> inverses, scales, along;
  View<float, 3> dx;
  Groups groups;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    const int64_t group = groups.of(n, i);
    dx(n, c, i) = inverses(group) * (dy(n, c, i) * scale_at(scales, c) - x(n, c, i) * along(group));
  }
};

class Normalize : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("norm_param");
    const Port x = s.bottom(0).min_rank(2);
    const Shape seen = {x.dim(0), x.dim(1), x.shape().count(2)};
    groups_ = {seen[2], o.flag("across_spatial")};
    eps_ = o.real("eps");
    if (eps_ < 0) o.refuse("eps", cat("eps is ", eps_), "use a small positive number");
    const Shape scales = o.flag("channel_shared") ? Shape{} : Shape{seen[1]};
    s.param(scales, o.has("scale_filler") ? Filler::from(o.child("scale_filler"), scales)
                                          : Filler::constant(1))
        .named("weight");
    s.top(0, x.shape()).seen_as(seen);
    s.backward_reads(
        {x.seen_as(seen), s.scratch({seen[0] * (groups_.whole_images ? 1 : seen[2])})});
  }

  void forward(Run& r) const override {
    over_groups(r, InverseNorms{r.bottom(0), r.scratch(0), groups_, eps_});
    r.for_each(r.top(0).shape(), Rescale{r.bottom(0), r.scratch(0), r.param(0), r.top(0), groups_});
  }

  void backward(Run& r) const override {
    const Tensor x = r.bottom(0);
    const Tensor dy = r.top_diff(0);
    const Tensor inverses = r.scratch(0);
    const int64_t scales = r.param(0).count();
    r.reduce(scales, x.count() / scales, ScaleGradient{x, dy, inverses, r.param_diff(0), groups_});
    if (!r.bottom_diff(0).wanted()) return;
    const Tensor along = r.temporary(inverses.shape());
    over_groups(r, Projections{x, dy, inverses, r.param(0), along, groups_});
    r.for_each(x.shape(),
               UnitGradient{x, dy, inverses, r.param(0), along, r.bottom_diff(0), groups_});
  }

  void to_onnx(OnnxWriter& w) const override {
    const Integers axes = axes_from(1, groups_.whole_images ? w.in().rank() : 2);
    const auto squares = w.op("ReduceSumSquare", w.bottoms(), {{"axes", axes}});
    const auto unit = w.op("Div", {w.bottom(0), w.op("Sqrt", {w.affine(squares, 1, eps_)})});
    w.top(0, w.op("Mul", {unit, w.channel_param(0)}));
  }

  template <class Kernel>
  void over_groups(Run& r, const Kernel& kernel) const {
    const int64_t groups = r.scratch(0).count();
    r.reduce(groups, r.bottom(0).count() / groups, kernel,
             groups_.whole_images || groups_.pixels == 1 ? Adjacent::terms : Adjacent::outputs);
  }

  Groups groups_{};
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
