// Upsample, in the two forms that forks have. Darknet's ports repeat each pixel. SegNet's puts each
// value where a Pooling layer found its maximum.
#include "core/import/reader.h"
#include "layers/vision/resampler.h"

namespace mini {
namespace {

// One thread takes a whole channel, so that of two values for one place the later stays.
struct Unpool {
  View<const float, 2> x, places;
  View<float, 2> y;

  MINI_KERNEL void operator()(int64_t plane) const {
    for (int64_t i = 0; i < x.dim(1); ++i) y(plane, places(plane, i)) = x(plane, i);
  }
};

struct PoolAgain {
  View<const float, 2> dy, places;
  View<float, 2> dx;

  MINI_KERNEL void operator()(int64_t plane, int64_t i) const {
    dx(plane, i) = dy(plane, places(plane, i));
  }
};

class Upsample : public Resampler {
  void setup(Setup& s) override {
    const Options o = s.options("upsample_param");
    const Port x = s.bottom(0).rank(4);
    unpools_ = s.bottom_count() > 1;
    const auto side = [&](int axis, const std::string& end) {
      if (unpools_ && o.has("upsample" + end)) return o.extent("upsample" + end).size;
      const int64_t scale = scales_[axis - 2] =
          o.extent(o.has("scale" + end) ? "scale" + end : "scale");
      return Shape{x.dim(axis), scale}.count() - (unpools_ && o.flag("pad_out" + end) ? 1 : 0);
    };
    const Shape sides = {side(2, "_h"), side(3, "_w")};
    if (!unpools_) return declare(s, sides[0], sides[1]);
    o.hint("scale");  // SegNet's nets give it beside the size
    const Port places = s.bottom(1).shaped_like(x).indices_below(sides.count());
    const int64_t planes = x.shape().count(0, 2);
    for (const Port& port : {x, places, s.top(0, x.shape().slice(0, 2) + sides)})
      port.seen_as({planes, port.count() / planes});
    s.backward_reads({places});
    s.estimates_gradient();  // a value that another has replaced gets one too
  }

  std::vector<Share> shares(int axis, int64_t place) const override {
    return {{place / scales_[axis - 2], 1}};
  }

  void forward(Run& r) const override {
    if (!unpools_) return Resampler::forward(r);
    r.map(r.top(0), Constant{0});
    r.for_each({r.top(0).dim(0)}, Unpool{r.bottom(0), r.bottom(1), r.top(0)});
  }

  void backward(Run& r) const override {
    if (!unpools_) return Resampler::backward(r);
    r.for_each(r.bottom(1).shape(), PoolAgain{r.top_diff(0), r.bottom(1), r.bottom_diff(0)});
  }

  void to_onnx(OnnxWriter& w) const override {
    if (!unpools_) {
      const Array scales{{4},
                         {1, 1, static_cast<float>(scales_[0]), static_cast<float>(scales_[1])}};
      return w.top(0, w.op("Resize", {w.bottom(0), "", w.graph.constant(scales)},
                           {{"mode", "nearest"},
                            {"coordinate_transformation_mode", "asymmetric"},
                            {"nearest_mode", "floor"}}));
    }
    const auto flat = [&](int i) { return w.reshape(w.bottom(i), {0, 0, -1}); };
    const auto shape =
        w.op("Concat", {w.size(0, 0), w.integers({w.out()[1], w.out().count(2)})}, {{"axis", 0}});
    const auto y =
        w.op("ScatterElements",
             {w.op("Expand", {w.scalar(0), shape}), w.as_indices(flat(1)), flat(0)}, {{"axis", 2}});
    w.top(0, w.reshape(y, w.out().with(0, 0).dims()));
  }

  std::array<int64_t, 2> scales_ = {};
  bool unpools_ = false;
};

MINI_REGISTER_LAYER("Upsample", Upsample)
    .options("upsample_param", {{"scale", 2},
                                {"scale_h", Field::Kind::integer},
                                {"scale_w", Field::Kind::integer},
                                {"pad_out_h", false},
                                {"pad_out_w", false},
                                {"upsample_h", Field::Kind::integer},
                                {"upsample_w", Field::Kind::integer}})
    .doc(
        "Makes images `scale` times as large, by repeating each pixel. Given the second top of a "
        "Pooling layer as bottom 1, it puts each value in its winner's place instead, with zeros "
        "around it. Then `pad_out_h` takes a row away, or `upsample_h` gives the height, and "
        "likewise for the width.")
    .example("upsample_param { scale: 3 }", {{2, 8, 2, 3}})
    .example("upsample_param { scale_h: 4 scale_w: 9 pad_out_h: true pad_out_w: true }",
             {{2, 2, 1, 1}, {2, 2, 1, 1}})
    .example("upsample_param { upsample_h: 2 upsample_w: 3 }", {{1, 3, 1, 1}, {1, 3, 1, 1}});

MINI_REGISTER_IMPORT({"ScatterElements(zeros=Expand(0, $shape), cast=Cast(places), x)"},
                     [](OnnxReader& r) {
                       const Given& x = r["x"];
                       const Shape& out = r["zeros"].shape;
                       r.of("cast").integer("to");
                       require(x.rank() == 3 && out.rank() == 3 && r.integer("axis", 0) == 2,
                               "it is no unpooling");
                       const Shape images = {x.dim(0), x.dim(1), 1, x.dim(2)};
                       return r.net
                           .add("Upsample", {x.reshaped(images), r["places"].reshaped(images)},
                                cat("upsample_param { upsample_h: 1 upsample_w: ", out[2], " }"))
                           .reshaped(out);
                     });

}  // namespace
}  // namespace mini
