// Interp, from DeepLab and PSPNet: bilinear resizing that maps corner pixels to corner pixels.
#include "core/base/fault.h"
#include "layers/vision/resampler.h"

namespace mini {
namespace {

class Interp : public Resampler {
  void setup(Setup& s) override {
    const Options o = s.options("interp_param");
    const Port x = s.bottom(0).rank(4);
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
      cropped_[at - 2] = in;
      return sized ? o.extent(field).size : matched ? s.bottom(1).dim(at).size : zoomed();
    };
    first_ = -o.integer("pad_beg");
    const int64_t height = axis(2, "height");
    declare(s, height, axis(3, "width"));
  }

  std::vector<Share> shares(int axis, int64_t place) const override {
    const int64_t steps = std::max<int64_t>(out_[axis] - 1, 1);
    const int64_t at = place * (cropped_[axis - 2] - 1);
    const double past = static_cast<double>(at % steps) / static_cast<double>(steps);
    return {{first_ + at / steps, 1 - past}, {first_ + at / steps + 1, past}};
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

  std::array<int64_t, 2> cropped_ = {};
  int64_t first_ = 0;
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
