// Interp, from DeepLab and PSPNet: bilinear resizing that maps corner pixels to corner pixels.
#include "core/base/fault.h"
#include "layers/built_in.h"

namespace mini {
namespace {

// Output o lies at o * (in - 1) / (out - 1) in the cropped input. Integers keep that exact, so that
// forward and backward agree on which pixels meet.
struct Scaling {
  int64_t in, out, cropped;

  MINI_KERNEL int64_t steps() const { return greater<int64_t>(out - 1, 1); }
  MINI_KERNEL int64_t below(int64_t o) const { return quotient(o * (in - 1), steps()); }

  // How far output o lies past input i, in steps.
  MINI_KERNEL float past(int64_t o, int64_t i) const {
    return static_cast<float>(o * (in - 1) - i * steps());
  }
  MINI_KERNEL float step() const { return 1 / static_cast<float>(steps()); }

  // The outputs that lie less than a pixel from input i are [first, end).
  MINI_KERNEL int64_t first(int64_t i) const {
    return i < 1 ? 0 : quotient((i - 1) * steps(), in - 1) + 1;
  }
  MINI_KERNEL int64_t end(int64_t i) const {
    return in == 1 ? out : lesser(quotient((i + 1) * steps() + in - 2, in - 1), out);
  }
  MINI_KERNEL bool holds(int64_t i) const { return i >= 0 && i < in; }
};

constexpr int64_t kBand = 8;

// A thread takes a pack of channels down a band of rows, which share their blends of two columns.
template <int N>
struct Resize {
  View<const Real, 4> x;
  View<Real, 4> y;
  Scaling v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t band, int64_t ox, int64_t pack) const {
    const int64_t left = h.below(ox);
    const float right = h.past(ox, left) * h.step();
    const auto blend = [&](int64_t iy) {
      const auto pixel = [&](int64_t ix) {
        return x.load_if<N>(iy < v.in && ix < h.in, n, iy + v.cropped, ix + h.cropped, pack * N);
      };
      return pixel(left) * (1 - right) + pixel(left + 1) * right;
    };
    const float step = v.step();
    const int64_t end = lesser((band + 1) * kBand, v.out);
    int64_t top = v.below(band * kBand);
    Pack<N> upper = blend(top);
    Pack<N> lower = blend(top + 1);
    for (int64_t oy = band * kBand; oy < end; ++oy) {
      if (oy * (v.in - 1) >= (top + 1) * v.steps()) {
        const int64_t next = v.below(oy);
        upper = next == top + 1 ? lower : blend(next);
        lower = blend(next + 1);
        top = next;
      }
      const float down = v.past(oy, top) * step;
      y.store(upper * (1 - down) + lower * down, n, oy, ox, pack * N);
    }
  }
};

// Gathers, and so needs no atomics.
template <int N>
struct ResizeGradient {
  View<const Real, 4> dy;
  View<Real, 4> dx;
  Scaling v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const int64_t iy = row - v.cropped;
    const int64_t ix = column - h.cropped;
    Pack<N> sum;
    if (v.holds(iy) && h.holds(ix)) {
      const int64_t left = h.first(ix);
      const int64_t right = h.end(ix);
      const float across = h.step();
      const float down = v.step();
      for (int64_t oy = v.first(iy), end = v.end(iy); oy < end; ++oy) {
        Pack<N> line;
        float past = h.past(left, ix);
        for (int64_t ox = left; ox < right; ++ox) {
          line = line + dy.load<N>(n, oy, ox, pack * N) * (1 - fabsf(past) * across);
          past += static_cast<float>(h.in - 1);
        }
        sum = sum + line * (1 - fabsf(v.past(oy, iy)) * down);
      }
    }
    dx.store(sum, n, row, column, pack * N);
  }
};

Tensor by_pixel(const Tensor& t) { return t.as_stored({t.dim(0), t.dim(2), t.dim(3), t.dim(1)}); }

class Interp : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("interp_param");
    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    const bool scaled = o.has("zoom_factor") || o.has("shrink_factor");
    const bool sized = o.has("height") || o.has("width");
    const bool matched = s.bottom_count() > 1;
    if (int{scaled} + int{sized} + int{matched} != 1) {
      o.refuse("", "Interp needs its top's size in exactly one way",
               "give height and width, or zoom_factor and shrink_factor, or a second bottom");
    }
    if (matched) s.bottom(1).rank(4).no_gradient().any_type().any_layout();
    for (const char* field : {"pad_beg", "pad_end"}) {
      if (o.integer(field) > 0)
        o.refuse(field, cat(field, " is ", o.integer(field)), "it can only crop: use 0 or less");
    }
    const auto axis = [&](int at, const char* field) {
      const int64_t in = x.dim(at) + o.integer("pad_beg") + o.integer("pad_end");
      if (in < 1) {
        x.mismatch(cat("pad_beg and pad_end leave nothing of the bottom ", x.shape()),
                   "crop less, or use larger inputs");
      }
      const auto zoomed = [&] {
        const Shape factors{(in - 1) / o.extent("shrink_factor"), o.extent("zoom_factor")};
        return std::min(factors.count(), kMaxElements) + 1;  // count() saturates
      };
      const int64_t out = sized     ? o.extent(field).size
                          : matched ? s.bottom(1).dim(at).size
                                    : zoomed();
      return Scaling{in, out, -o.integer("pad_beg")};
    };
    v_ = axis(2, "height");
    h_ = axis(3, "width");
    s.top(0, {x.dim(0), x.dim(1), v_.out, h_.out}).any_type().channels_last();
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    const Tensor y = by_pixel(r.top(0));
    with_lanes(y.dim(3), [&]<int N>() {
      r.for_each({y.dim(0), ceil_div(v_.out, kBand), h_.out, y.dim(3) / N},
                 Resize<N>{by_pixel(r.bottom(0)), y, v_, h_});
    });
  }

  void backward(Run& r) const override {
    const Tensor dx = by_pixel(r.bottom_diff(0));
    with_lanes(dx.dim(3), [&]<int N>() {
      r.for_each(dx.shape().with(3, dx.dim(3) / N),
                 ResizeGradient<N>{by_pixel(r.top_diff(0)), dx, v_, h_});
    });
  }

  void to_onnx(OnnxWriter& w) const override {
    OnnxWriter::Name x = w.bottom(0);
    const Options o = w.options("interp_param");
    if (o.integer("pad_beg") + o.integer("pad_end") < 0) {
      for (const int axis : {2, 3})
        x = w.slice(x, axis, -o.integer("pad_beg"),
                    o.integer("pad_end") < 0 ? o.integer("pad_end") : INT64_MAX);
    }
    const auto side = [&](int axis) {
      if (!w.is_free(0, axis)) return w.integers({w.out()[axis]});
      if (w.bottoms().size() > 1) return w.size(1, axis);
      const auto apply = [&](const char* type, const OnnxWriter::Name& a, int64_t b) {
        return w.op(type, {a, w.integers({b})});
      };
      const auto last =
          apply("Add", w.size(0, axis), o.integer("pad_beg") + o.integer("pad_end") - 1);
      return apply(
          "Add",
          apply("Mul", apply("Div", last, o.integer("shrink_factor")), o.integer("zoom_factor")),
          1);
    };
    const auto sizes =
        w.op("Concat", {w.size(0, 0), w.size(0, 1), side(2), side(3)}, {{"axis", 0}});
    w.top(0, w.op("Resize", {x, "", "", sizes},
                  {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}}));
  }

  Scaling v_{}, h_{};
};
MINI_REGISTER_LAYER("Interp", Interp)
    .doc(
        "Resizes images bilinearly, with their corners aligned. The size comes from `height` "
        "and `width`, from the two factors, or from a second bottom. Negative pads crop first.")
    .example("interp_param { zoom_factor: 3 shrink_factor: 2 pad_beg: -1 }", {{2, 3, 6, 4}})
    .example("interp_param { height: 1 width: 7 }", {{1, 2, 3, 1}})
    .example("interp_param { height: 11 width: 3 }", {{1, 8, 4, 2}})
    .example("", {{1, 2, 7, 3}, {1, 1, 3, 5}});

}  // namespace
}  // namespace mini
