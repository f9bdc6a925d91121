// Layers whose top is picked from their bottom, or is their parameter.
#include "layers/built_in.h"

namespace mini {
namespace {

// Copies between a blob and a box inside it, both with four axes. What lies outside the box gets 0.
struct Shift {
  View<const float, 4> from;
  View<float, 4> to;
  int64_t offsets[4];

  MINI_KERNEL void operator()(int64_t a, int64_t b, int64_t c, int64_t d) const {
    const int64_t at[] = {a + offsets[0], b + offsets[1], c + offsets[2], d + offsets[3]};
    bool inside = true;
    MINI_UNROLL
    for (int axis = 0; axis < 4; ++axis) inside &= at[axis] >= 0 && at[axis] < from.dim(axis);
    to(a, b, c, d) = inside ? from(at[0], at[1], at[2], at[3]) : 0;
  }
};

class Crop : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("crop_param");
    const Port x = s.bottom(0);
    const Port like = s.bottom(1).rank(x.rank()).no_gradient().any_type().any_layout();
    const int axis = x.axis(o, "axis");
    const int cropped = x.rank() - axis;
    if (cropped > (axis > 0 ? 3 : 4))
      x.mismatch(cat("Crop would cut ", cropped, " axes of ", x.shape()),
                 "crop fewer axes in one layer");
    offsets_ = o.integers("offset");
    if (offsets_.size() <= 1) offsets_.resize(cropped, offsets_.empty() ? 0 : offsets_[0]);
    if (std::ssize(offsets_) != cropped)
      o.refuse("offset", cat("offset is given ", offsets_.size(), " times for ", cropped, " axes"),
               "give it once, or once for each");
    for (int i = 0; i < cropped; ++i) {
      if (offsets_[i] + like.dim(axis + i) <= x.dim(axis + i)) continue;
      x.mismatch(cat("a crop to ", like.shape(), " at offset ", offsets_[i], " leaves axis ",
                     axis + i, " of ", x.shape()),
                 "pad more, or lower the offset", like.shape());
    }
    offsets_.insert(offsets_.begin(), 4 - cropped, 0);
    const auto four_axes = [&](const Shape& shape) {
      return cropped == 4 ? shape
                          : Shape{shape.count(0, axis)} +
                                Shape(std::vector<int64_t>(3 - cropped, 1)) + shape.slice(axis);
    };
    const Shape out = x.shape().slice(0, axis) + like.shape().slice(axis);
    s.top(0, out).seen_as(four_axes(out));
    x.seen_as(four_axes(x.shape()));
    s.backward_reads({});
  }

  void forward(Run& r) const override { shift(r, r.bottom(0), r.top(0), 1); }
  void backward(Run& r) const override { shift(r, r.top_diff(0), r.bottom_diff(0), -1); }

  void to_onnx(OnnxWriter& w) const override {
    const int first = w.axis(w.options("crop_param"));
    const Integers axes = axes_from(first, w.in().rank());
    const Integers starts(offsets_.end() - std::ssize(axes), offsets_.end());
    Integers ends = starts;
    bool fixed = true;
    for (int a = first; a < w.in().rank(); ++a) {
      ends[a - first] += w.out()[a];
      fixed &= !w.is_free(0, a);
    }
    const auto from = w.integers(starts);
    const auto to =
        fixed ? w.integers(ends)
              : w.op("Add", {from, w.slice(w.op("Shape", {w.bottom(1)}), 0, first, INT64_MAX)});
    w.top(0, w.op("Slice", {w.bottom(0), from, to, w.integers(axes)}));
  }

  void shift(Run& r, const Tensor& from, const Tensor& to, int sign) const {
    r.for_each(to.shape(), Shift{from,
                                 to,
                                 {sign * offsets_[0], sign * offsets_[1], sign * offsets_[2],
                                  sign * offsets_[3]}});
  }

  std::vector<int64_t> offsets_;
};
MINI_REGISTER_LAYER("Crop", Crop)
    .doc(
        "Cuts bottom 0 to the shape of bottom 1, in the axes from `axis` on, starting at "
        "`offset`. It cuts up to three axes, or all of four.")
    .example("crop_param { offset: [1, 2] }", {{2, 2, 4, 5}, {1, 1, 2, 3}})
    .example("crop_param { axis: 0 offset: 2 }", {{5}, {3}});

struct Repeat {
  View<const float, 2> x;
  View<float, 3> y;

  MINI_KERNEL void operator()(int64_t n, int64_t tile, int64_t i) const { y(n, tile, i) = x(n, i); }
};

struct SumTiles {
  View<const float, 3> dy;
  View<float, 1> dx;

  MINI_KERNEL float operator()(int64_t i, int64_t tile) const {
    return dy(i / dy.dim(2), tile, i % dy.dim(2));
  }
  MINI_KERNEL void finish(int64_t i, float total) const { dx(i) = total; }
};

class Tile : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("tile_param");
    const Port x = s.bottom(0);
    const int axis = x.axis(o, "axis");
    const int64_t tiles = o.extent("tiles");
    const Shape seen = {x.shape().count(0, axis), x.shape().count(axis)};
    s.top(0, x.shape().with(axis, Shape{x.dim(axis), tiles}.count()))
        .seen_as({seen[0], tiles, seen[1]});
    x.seen_as(seen);
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    r.for_each(r.top(0).shape(), Repeat{r.bottom(0), r.top(0)});
  }
  void backward(Run& r) const override {
    r.reduce(r.bottom_diff(0).count(), r.top_diff(0).dim(1),
             SumTiles{r.top_diff(0), r.bottom_diff(0)}, Adjacent::outputs);
  }

  void to_onnx(OnnxWriter& w) const override {
    const Options o = w.options("tile_param");
    const Shape repeats = ones(w.in().rank()).with(w.axis(o), o.integer("tiles"));
    w.top(0, w.op("Tile", {w.bottom(0), w.integers(repeats.dims())}));
  }
};
MINI_REGISTER_LAYER("Tile", Tile)
    .doc("Repeats its bottom `tiles` times along `axis`.")
    .example("tile_param { tiles: 3 }", {{2, 3, 2}});

struct PickRows {
  View<const float, 2> x;
  View<const float, 1> rows;
  View<float, 2> y;

  MINI_KERNEL void operator()(int64_t n, int64_t i) const { y(n, i) = x(rows(n), i); }
};

class BatchReindex : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    const Port rows = s.bottom(1).rank(1).indices_below(x.dim(0));
    s.top(0, x.shape().with(0, rows.dim(0)));
    s.backward_reads({rows});
    s.mixes_samples();
  }

  void forward(Run& r) const override {
    r.for_each({r.top(0).dim(0), r.top(0).shape().count(1)},
               PickRows{r.bottom(0), r.bottom(1), r.top(0)});
  }
  void backward(Run& r) const override {
    r.scatter_add(r.bottom_diff(0), r.bottom(1), r.top_diff(0));
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("Gather", {w.bottom(0), w.as_indices(w.bottom(1))}));
  }
};
MINI_REGISTER_LAYER("BatchReindex", BatchReindex)
    .doc("`y[i] = x[rows[i]]`, where bottom 1 holds the rows to take from bottom 0.")
    .example("", {{3, 2, 2}, {5}});

class Parameter : public Layer {
  void setup(Setup& s) override {
    const Shape shape(s.options("parameter_param").child("shape").integers("dim"));
    s.param(shape, Filler{}).named("weight");
    s.top(0, shape);
    s.backward_reads({});
  }

  void forward(Run& r) const override { r.map(r.top(0), Identity{}, r.param(0)); }
  void backward(Run& r) const override { r.map(r.param_diff(0), Identity{}, r.top_diff(0)); }

  void to_onnx(OnnxWriter& w) const override { w.top(0, w.param(0)); }
};
MINI_REGISTER_LAYER("Parameter", Parameter)
    .traits({.learnt = true})
    .doc("Its top is a parameter that training learns.")
    .example("parameter_param { shape { dim: [2, 3] } }", {});

}  // namespace
}  // namespace mini
