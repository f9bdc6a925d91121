// Interp, from DeepLab and PSPNet: bilinear resizing that maps corner pixels to corner pixels.
#include "core/base/fault.h"
#include "layers/mini.h"

namespace mini {
namespace {

// Output o lies at o * (in - 1) / (out - 1) in the cropped input. Integers keep that exact, so that
// forward and backward agree on which pixels meet.
struct Scaling {
  int64_t in, out, cropped;

  MINI_KERNEL int64_t steps() const { return greater<int64_t>(out - 1, 1); }
  MINI_KERNEL int64_t below(int64_t o) const { return o * (in - 1) / steps(); }
  MINI_KERNEL float weight(int64_t o, int64_t i) const {
    const auto distance = static_cast<float>(o * (in - 1) - i * steps());
    return rectify(1 - fabsf(distance) / static_cast<float>(steps()));
  }

  // The outputs that lie less than a pixel from input i are [first, end).
  MINI_KERNEL int64_t first(int64_t i) const {
    return i < 1 ? 0 : (i - 1) * steps() / (in - 1) + 1;
  }
  MINI_KERNEL int64_t end(int64_t i) const {
    return in == 1 ? out : lesser(ceil_div((i + 1) * steps(), in - 1), out);
  }
  MINI_KERNEL bool holds(int64_t i) const { return i >= 0 && i < in; }
};

template <class T>
struct Resize {
  View<const T, 4> x;
  View<T, 4> y;
  Scaling v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t oy, int64_t ox, int64_t c) const {
    const int64_t top = v.below(oy);
    const int64_t left = h.below(ox);
    float sum = 0;
    for (int64_t iy = top; iy < lesser(top + 2, v.in); ++iy) {
      for (int64_t ix = left; ix < lesser(left + 2, h.in); ++ix)
        sum += v.weight(oy, iy) * h.weight(ox, ix) * x(n, c, iy + v.cropped, ix + h.cropped);
    }
    y(n, c, oy, ox) = sum;
  }
};

// Gathers, and so needs no atomics.
template <class T>
struct ResizeGradient {
  View<const T, 4> dy;
  View<T, 4> dx;
  Scaling v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t c) const {
    const int64_t iy = row - v.cropped;
    const int64_t ix = column - h.cropped;
    float sum = 0;
    if (v.holds(iy) && h.holds(ix)) {
      const int64_t left = h.first(ix);
      const int64_t right = h.end(ix);
      for (int64_t oy = v.first(iy), end = v.end(iy); oy < end; ++oy) {
        float line = 0;
        for (int64_t ox = left; ox < right; ++ox) line += h.weight(ox, ix) * dy(n, c, oy, ox);
        sum += v.weight(oy, iy) * line;
      }
    }
    dx(n, c, row, column) = sum;
  }
};

Shape pixel_grid(const Tensor& t) { return {t.dim(0), t.dim(2), t.dim(3), t.dim(1)}; }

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
    with_type(r.top(0).type(), [&]<class T>() {
      r.for_each(pixel_grid(r.top(0)), Resize<T>{r.bottom(0), r.top(0), v_, h_});
    });
  }

  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    with_type(dx.type(), [&]<class T>() {
      r.for_each(pixel_grid(dx), ResizeGradient<T>{r.top_diff(0), dx, v_, h_});
    });
  }

  void to_onnx(OnnxWriter& w) const override {
    OnnxWriter::Name x = w.bottom(0);
    const Options o = w.options("interp_param");
    if (o.integer("pad_beg") + o.integer("pad_end") < 0) {
      for (const int axis : {2, 3})
        x = w.slice(x, axis, -o.integer("pad_beg"), w.in()[axis] + o.integer("pad_end"));
    }
    const auto sizes =
        w.op("Concat", {w.size(0, 0), w.size(0, 1), w.integers({v_.out, h_.out})}, {{"axis", 0}});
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
    .example("", {{1, 2, 7, 3}, {1, 1, 3, 5}});

}  // namespace
}  // namespace mini
