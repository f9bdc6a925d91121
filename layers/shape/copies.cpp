// Layers whose top is picked from their bottom, or is their parameter.
#include <algorithm>

#include "core/import/reader.h"
#include "layers/dense/sum_rows.h"
#include "layers/loss/classes.h"

namespace mini {
namespace {

// Copies between a blob and a box inside it. What lies outside the box gets 0.
struct Shift {
  static constexpr int kAxes = 4;

  struct Axis {
    int64_t from = 1, to = 1, offset = 0;
  };

  View<const Real, 1> from;
  View<Real, 1> to;
  Axis axes[kAxes];  // as stored, with the innermost first

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, to.dim(0)); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    int64_t rest = quotient(first, axes[0].to);
    if constexpr (N > 1) {
      if (first + N > (rest + 1) * axes[0].to) {  // the run goes on in the next row
        for (int k = 0; k < N; ++k) at<1>(first + k);
        return;
      }
    }
    const int64_t column = first - rest * axes[0].to + axes[0].offset;
    int64_t source = column;
    int64_t stride = axes[0].from;
    bool inside = true;
    MINI_UNROLL
    for (int a = 1; a < kAxes; ++a) {
      const int64_t above = rest < axes[a].to ? 0 : quotient(rest, axes[a].to);
      const int64_t i = rest - above * axes[a].to + axes[a].offset;
      inside &= i >= 0 && i < axes[a].from;
      source += i * stride;
      stride *= axes[a].from;
      rest = above;
    }
    if (source % N == 0 && column >= 0 && column + N <= axes[0].from)
      return to.store(from.load_if<N>(inside, source), first);
    Pack<N> pack;
    MINI_UNROLL
    for (int k = 0; k < N; ++k)
      pack[k] =
          from.load_if<1>(inside && column + k >= 0 && column + k < axes[0].from, source + k)[0];
    to.store(pack, first);
  }
};

class Crop : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("crop_param");
    const Port x = s.bottom(0).any_type().any_layout();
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
    offsets_.insert(offsets_.begin(), axis, 0);
    s.top(0, x.shape().slice(0, axis) + like.shape().slice(axis)).any_type().any_layout();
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

  // An axis that is not cut joins the one outside it, which leaves at most four.
  void shift(Run& r, const Tensor& from, const Tensor& to, int sign) const {
    Integers order = axes_from(0, to.shape().rank());
    if (to.layout() == Layout::channels_last && order.size() > 2)
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    std::ranges::reverse(order);
    Shift kernel{flat(from), flat(to)};
    Shift::Axis* joined = kernel.axes;
    for (const int64_t axis : order) {
      const auto a = static_cast<int>(axis);
      if (joined->from != joined->to) ++joined;
      *joined = {joined->from * from.dim(a), joined->to * to.dim(a),
                 joined->to * sign * offsets_[a]};
    }
    r.for_each({ceil_div(to.count(), AnyReals::kWidth)}, kernel);
  }

  std::vector<int64_t> offsets_;
};
MINI_REGISTER_LAYER("Crop", Crop)
    .doc(
        "Cuts bottom 0 to the shape of bottom 1, in the axes from `axis` on, starting at "
        "`offset`. It cuts up to three axes, or all of four.")
    .example("crop_param { offset: [1, 2] }", {{2, 2, 4, 5}, {1, 1, 2, 3}})
    .example("crop_param { axis: 1 offset: [8, 1, 0] }", {{1, 24, 3, 2}, {1, 8, 2, 1}})
    .example("crop_param { axis: 0 offset: 2 }", {{5}, {3}});

// In these two the tiles stand for the classes, and the bottom's elements for the positions.
struct Repeat {
  View<const Real, 1> x;
  View<Real, 1> y;
  ClassAxis axis;

  MINI_KERNEL void operator()(int64_t run) const { axis.cover(*this, run); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    Pack<N> pack;
    if (axis.inner % N == 0) {
      axis.walk<1>(
          first, [&](int64_t i) { return x.load<N>(i); },
          [&](int /*k*/, int /*tile*/, const Pack<N>& values) { pack = values; });
    } else {
      axis.walk<N>(
          first, [&](int64_t i) { return x(i); },
          [&](int k, int /*tile*/, float value) { pack[k] = value; });
    }
    y.store(pack, first);
  }
};

template <int N>
struct SumTiles {
  View<const Real, 1> dy;
  View<Real, 1> dx;
  ClassAxis axis;

  MINI_KERNEL Pack<N> operator()(int64_t pack, int64_t term) const {
    Pack<N> sum;
    if constexpr (N > 1) {
      sum = dy.load<N>(axis.offset(pack * N, term));
    } else {
      axis.each_class(
          pack, term, [&](int64_t /*tile*/, float g) { sum[0] += g; }, dy);
    }
    return sum;
  }
  MINI_KERNEL void finish(int64_t pack, const Pack<N>& total) const { dx.store(total, pack * N); }
};

class Tile : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("tile_param");
    const Port x = s.bottom(0);
    axis_ = x.axis(o, "axis");
    tiles_ = o.extent("tiles");
    const Port y = s.top(0, x.shape().with(axis_, Shape{x.dim(axis_), tiles_}.count()));
    // A single channel has no layout for its tiles to follow.
    for (const Port& port : {x.any_type(), y.any_type()})
      x.rank() > 3 ? port.channels_last() : port.any_layout();
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    const ClassAxis axis = tiled(r.top(0));
    r.for_each(axis.runs(), Repeat{flat(r.bottom(0)), flat(r.top(0)), axis});
  }

  void backward(Run& r) const override {
    const ClassAxis axis = tiled(r.top_diff(0));
    const Tensor dy = flat(r.top_diff(0));
    const Tensor dx = flat(r.bottom_diff(0));
    if (axis.inner % 8 != 0) return axis.reduce(r, SumTiles<1>{dy, dx, axis});
    r.reduce(dx.count() / 8, tiles_, SumTiles<8>{dy, dx, axis}, Adjacent::outputs);
  }

  void to_onnx(OnnxWriter& w) const override {
    const Options o = w.options("tile_param");
    const Shape repeats = ones(w.in().rank()).with(w.axis(o), o.integer("tiles"));
    w.top(0, w.op("Tile", {w.bottom(0), w.integers(repeats.dims())}));
  }

  // The top in memory: what lies outside the axis, the tiles, and the elements of one.
  ClassAxis tiled(const Tensor& y) const {
    const int64_t span = y.format().strides()[axis_] * y.dim(axis_);
    return {{y.count() / span, tiles_, span / tiles_}, 1};
  }

  int axis_ = 1;
  int64_t tiles_ = 1;
};
MINI_REGISTER_LAYER("Tile", Tile)
    .doc("Repeats its bottom `tiles` times along `axis`.")
    .example("tile_param { tiles: 3 }", {{2, 3, 2}})
    .example("tile_param { tiles: 2 }", {{2, 8, 2, 3}})
    .example("tile_param { tiles: 8 }", {{2, 1, 1, 3}})
    .example("tile_param { tiles: 17 }", {{3, 1}})
    .example("tile_param { axis: 2 tiles: 2 }", {{2, 3, 1, 2}});

template <int N>
struct PickRows {
  View<const Real, 2> x;
  View<const float, 1> rows;
  View<Real, 2> y;

  MINI_KERNEL void operator()(int64_t n, int64_t pack) const {
    y.store(x.load<N>(rows(n), pack * N), n, pack * N);
  }
};

// Chains the picks of each row, and ends a chain with the number of picks. The links are first the
// next of each pick, and then the first of each row.
struct ChainPicks {
  View<const float, 1> rows;
  View<int32_t, 1> links;

  MINI_KERNEL void operator()(int64_t link) const {
    const int64_t picks = rows.dim(0);
    const float row = link < picks ? rows(link) : static_cast<float>(link - picks);
    int64_t next = link < picks ? link + 1 : 0;
    while (next < picks && rows(next) != row) ++next;
    links(link) = static_cast<int32_t>(next);
  }
};

template <int N>
struct SumPicks {
  View<const Real, 2> dy;
  View<const int32_t, 1> links;
  View<Real, 2> dx;

  MINI_KERNEL void operator()(int64_t n, int64_t pack) const {
    Pack<N> sum;
    for (int64_t i = links(dy.dim(0) + n); i < dy.dim(0); i = links(i))
      sum = sum + dy.load<N>(i, pack * N);
    dx.store(sum, n, pack * N);
  }
};

class BatchReindex : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0).any_layout();
    const Port rows = s.bottom(1).rank(1).indices_below(x.dim(0));
    const Port y = s.top(0, x.shape().with(0, rows.dim(0))).any_layout();
    // Chaining is quadratic in the picks, so many short rows go through scatter_add, in f32.
    chains_ = rows.count() <= x.shape().count(1);
    if (chains_) {
      x.any_type();
      y.any_type();
    }
    s.backward_reads({rows});
    s.mixes_samples();
  }

  void forward(Run& r) const override {
    const Tensor y = as_rows(r.top(0));
    with_lanes(y.dim(1), [&]<int N>() {
      r.for_each({y.dim(0), y.dim(1) / N}, PickRows<N>{as_rows(r.bottom(0)), r.bottom(1), y});
    });
  }

  void backward(Run& r) const override {
    const Tensor dx = as_rows(r.bottom_diff(0));
    const Tensor dy = as_rows(r.top_diff(0));
    if (!chains_) return r.scatter_add(dx, r.bottom(1), dy);
    const Tensor links = r.temporary({dy.dim(0) + dx.dim(0)}, Type::i32);
    r.for_each(links.shape(), ChainPicks{r.bottom(1), links});
    with_lanes(dx.dim(1), [&]<int N>() {
      r.for_each({dx.dim(0), dx.dim(1) / N}, SumPicks<N>{dy, links, dx});
    });
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("Gather", {w.bottom(0), w.as_indices(w.bottom(1))}));
  }

  static Tensor as_rows(const Tensor& t) { return t.as_stored({t.dim(0), -1}); }

  bool chains_ = false;
};
MINI_REGISTER_LAYER("BatchReindex", BatchReindex)
    .doc("`y[i] = x[rows[i]]`, where bottom 1 holds the rows to take from bottom 0.")
    .example("", {{3, 2, 2}, {5}})
    .example("", {{4, 4, 2, 2}, {6}});

struct RepeatRow {
  View<const float, 1> row;
  View<float, 2> out;

  MINI_KERNEL void operator()(int64_t n, int64_t i) const { out(n, i) = row(i); }
};

class Parameter : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("parameter_param");
    const Shape shape(o.child("shape").integers("dim"));
    s.param(shape, o.has("filler") ? Filler::from(o.child("filler"), shape) : Filler{})
        .named("weight");
    repeats_ = s.bottom_count() > 0;
    const Shape samples =
        repeats_ ? Shape{s.bottom(0).no_gradient().any_type().any_layout().dim(0)} : Shape{};
    s.top(0, samples + shape).seen_as({samples.count(), shape.count()});
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    r.for_each(r.top(0).shape(), RepeatRow{r.param(0).reshaped({-1}), r.top(0)});
  }
  void backward(Run& r) const override {
    sum_rows(r, r.top_diff(0), r.param_diff(0).reshaped({-1}));
  }

  void to_onnx(OnnxWriter& w) const override {
    if (!repeats_) return w.top(0, w.param(0));
    const auto shape =
        w.op("Concat", {w.size(0, 0), w.integers(w.param_shape(0).dims())}, {{"axis", 0}});
    w.top(0, w.op("Expand", {w.param(0), shape}));
  }

  bool repeats_ = false;
};
MINI_REGISTER_LAYER("Parameter", Parameter)
    .options("parameter_param", {{"filler", Field::Kind::filler}})
    .traits({.learnt = true})
    .doc(
        "Its top is a parameter that training learns. Given a bottom, it repeats that once for "
        "each of the bottom's samples, as a class token needs.")
    .example("parameter_param { shape { dim: [2, 3] } }", {})
    .example("parameter_param { shape { dim: [1, 4] } filler { type: 'gaussian' } }", {{3, 2, 4}});

MINI_REGISTER_IMPORT({"Gather", "Gather(x, cast=Cast(rows))"}, [](OnnxReader& r) {
  if (r.has_node("cast")) r.of("cast").integer("to");
  const Given& x = r.in();
  const Given& rows = r.has_node("cast") ? r["rows"] : r.in(1);
  if (rows.is_constant()) {
    for (const int64_t row : rows.integers())
      require(row >= 0 && row < x.dim(0), "an index is outside its axis");
  }
  r.expect("axis", 0);
  return r.net.add("BatchReindex", {x, rows.reshaped({rows.count()})})
      .reshaped(rows.shape + x.shape.slice(1));
});

}  // namespace
}  // namespace mini
