// Layers that sum up or rank each row of their bottom: Reduction and ArgMax.
#include <numeric>

#include "core/import/reader.h"
#include "layers/loss/classes.h"

namespace mini {
namespace {

class Reduction : public Layer {
  enum class Of : uint8_t { values, sizes, squares };

  void setup(Setup& s) override {
    const Options o = s.options("reduction_param");
    const Port x = s.bottom(0);
    const int axis = x.axis(o, "axis");
    const std::string operation = o.text("operation");
    of_ = operation == "ASUM" ? Of::sizes : operation == "SUMSQ" ? Of::squares : Of::values;
    factor_ = o.real("coeff") / static_cast<float>(operation == "MEAN" ? x.shape().count(axis) : 1);
    s.top(0, x.shape().slice(0, axis));

    // The order of a sample's elements does not matter.
    sums_ = {x.shape().count(0, axis), 1, 1};
    axis <= 1 && x.rank() > 1 ? x.any_layout() : x.seen_as({sums_[0], x.shape().count(axis)});
    s.backward_reads({x.any_type()});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term x = r.bottom(0);
    r.write(r.top(0), factor_ * (of_ == Of::values  ? x
                                 : of_ == Of::sizes ? abs(x)
                                                    : x * x)
                                    .sum(sums_));
  }

  void backward(Run& r) const override {
    const Term x = r.bottom(0);
    const Term dy = factor_ * Term(r.top_diff(0)).as(sums_);
    r.write(r.bottom_diff(0), of_ == Of::values  ? dy
                              : of_ == Of::sizes ? dy * ((x > 0) - (x < 0))
                                                 : 2 * dy * x);
  }

  void to_onnx(OnnxWriter& w) const override {
    const Options o = w.options("reduction_param");
    const Integers axes = axes_from(w.axis(o), w.in().rank());
    const char* type = of_ == Of::sizes     ? "ReduceL1"
                       : of_ == Of::squares ? "ReduceSumSquare"
                                            : "ReduceMean";
    const auto y = o.text("operation") == "SUM"
                       ? w.op("ReduceSum", {w.bottom(0), w.integers(axes)}, {{"keepdims", 0}})
                       : w.op(type, w.bottoms(), {{"axes", axes}, {"keepdims", 0}});
    w.top(0, w.affine(y, o.real("coeff"), 0));
  }

  Of of_ = Of::values;
  float factor_ = 1;
  Dims sums_{};
};
MINI_REGISTER_LAYER("Reduction", Reduction)
    .doc(
        "`coeff` times the sum, the mean, the sum of absolute values or the sum of squares, "
        "over all axes from `axis` on.")
    .example("reduction_param { operation: SUMSQ axis: 1 coeff: 2 }", {{2, 3, 4}});

// Each launch finds the best that comes after the one found before.
struct Rank {
  View<const Real, 1> x;
  View<float, 3> y;
  ClassAxis axis;
  FiniteScores finite;
  int64_t first_index, first_value;  // on axis 1 of y; -1 for what is not written
  View<float, 2> found;
  int64_t k, top_k;

  MINI_KERNEL Candidate operator()(int64_t position, int64_t group) const {
    const float last_value = k == 0 ? INFINITY : found(position, 0);
    const auto last =
        static_cast<int>(k == 0 ? axis.classes : static_cast<int64_t>(found(position, 1)));
    float best = -INFINITY;
    int index = -1;
    const auto compare = [&](int c, float value) {
      if ((value < best) | !((value < last_value) | ((value == last_value) & (c < last)))) return;
      best = value;
      index = c;
    };
    const auto compare_any = [&](int c, float value) {
      index = value >= best ? c : index;
      best = greater(best, value);
    };
    k == 0 ? finite.each_class(axis, position, group, compare_any, x)
           : axis.each_class(position, group, compare, x);
    return {best, static_cast<float>(index)};
  }
  MINI_KERNEL void finish(int64_t position, const Candidate& best) const {
    const int64_t n = quotient(position, y.dim(2));
    const int64_t i = position - n * y.dim(2);
    if (first_index >= 0) y(n, first_index + k, i) = best.index;
    if (first_value >= 0) y(n, first_value + k, i) = best.value;
    if (k + 1 < top_k) found.store(Pack<2>{{best.value, best.index}}, position, 0);
  }
};

class ArgMax : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("argmax_param");
    const Port x = s.bottom(0).min_rank(1).no_gradient();
    top_k_ = o.extent("top_k");
    values_ = o.flag("out_max_val");
    flat_ = !o.has("axis");
    const Shape in = x.shape();
    const Shape seen =
        flat_ ? Shape{in[0], in.count(1), 1} : ClassAxis(in, x.axis(o, "axis")).shape();
    if (seen[1] > 1 << 24 && (flat_ || !values_ || top_k_ > 1)) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("the layer ranks ", seen[1],
                                  " values, and a float holds an index exactly only up to 2^24"),
                   .help = "set an axis, or reshape the bottom into shorter rows"});
    }
    if (top_k_ > seen[1])
      o.refuse("top_k", cat("top_k is ", top_k_, ", of only ", seen[1], " values"), "lower it");
    const Shape out = flat_ ? Shape{in[0], values_ ? 2 : 1, top_k_} +
                                  Shape(std::vector<int64_t>(std::max(in.rank() - 3, 0), 1))
                            : in.with(x.axis(o, "axis"), top_k_);
    s.top(0, out).seen_as(seen.with(1, out.count() / (seen[0] * seen[2]))).no_gradient();
    narrow_if_many(x).any_layout().seen_as(seen);
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    Rank rank{.x = flat(x),
              .y = r.top(0),
              .axis = ClassAxis(x.shape(), 1).stored_in(x),
              .finite = FiniteScores::of(r),
              .first_index = flat_ || !values_ ? 0 : -1,
              .first_value = !values_ ? -1
                             : flat_  ? top_k_
                                      : 0,
              .top_k = top_k_};
    if (!r.on_gpu())
      rank.axis.groups = ceil_div(rank.axis.classes, 4096);  // a long scan seldom finds a new best
    if (top_k_ > 1) rank.found = r.temporary({rank.axis.positions(), 2});
    for (; rank.k < top_k_; ++rank.k) rank.axis.reduce(r, rank);
  }

  // A tie goes to the lowest index in TopK, so the axis is reversed.
  void to_onnx(OnnxWriter& w) const override {
    const int axis = flat_ ? 1 : w.axis(w.options("argmax_param"));
    const auto x = flat_ ? w.op("Flatten", w.bottoms()) : w.bottom(0);
    const auto best = w.graph.node(
        "TopK", {w.slice(x, axis, -1, INT64_MIN, -1), w.integers({top_k_})}, {{"axis", axis}}, 2);
    if (values_ && !flat_) return w.top(0, best[0]);
    const auto size = flat_ ? w.integers({w.in().count(1)}) : w.size(0, axis);
    const auto last = w.op("Sub", {size, w.integers({1})});
    const auto indices = w.as_floats(w.op("Sub", {last, best[1]}));
    if (!flat_) return w.top(0, indices);
    w.top(0,
          w.shaped_as_top(values_ ? w.op("Concat", {indices, best[0]}, {{"axis", 1}}) : indices));
  }

  int64_t top_k_ = 1;
  bool values_ = false;
  bool flat_ = true;
};
MINI_REGISTER_LAYER("ArgMax", ArgMax)
    .traits({.picks_classes = true})
    .doc(
        "The places of the `top_k` largest values, along `axis` or else over each whole sample."
        " With `out_max_val` it gives the values too, or with an `axis` the values alone."
        " The values must be finite.")
    .example("argmax_param { axis: 1 }", {{2, 5, 3}})
    .example("argmax_param { axis: 1 top_k: 3 }", {{2, 40}})
    .example("argmax_param { top_k: 2 out_max_val: true }", {{2, 3, 2}});

// The axes that go are moved to the end, unless they are those of an image.
MINI_REGISTER_IMPORT(
    {"ReduceMean", "ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceL2", "ReduceMax"},
    [](OnnxReader& r) {
      const Given& x = r.in();
      const std::string kind = r.type().substr(6);
      std::set<int64_t> axes;
      for (const int64_t axis : r.list("axes", 1).value_or(Integers{})) axes.insert(x.axis(axis));
      const bool as_it_is = r.integer("noop_with_empty_axes", 0) != 0 && axes.empty();
      const bool keeps = r.integer("keepdims", 1) != 0;
      require(!as_it_is && !x.integral && x.rank() > 0, "it works on whole numbers, or on no axis");
      Integers order;
      Shape out;
      for (int a = 0; a < x.rank(); ++a) {
        const bool stays = !axes.empty() && !axes.contains(a);
        if (stays) order.push_back(a);
        if (stays || keeps) out = out + Shape{stays ? x.dim(a) : 1};
      }
      const auto pooled = [&](const Given& images) {
        return r.net
            .add("Pooling", {images},
                 cat("pooling_param { pool: ", kind == "Max" ? "MAX" : "AVE",
                     " global_pooling: true }"))
            .reshaped(out);
      };
      if (x.rank() == 4 && order == Integers{0, 1} && (kind == "Mean" || kind == "Max"))
        return pooled(x);
      const auto kept = static_cast<int>(order.size());
      for (int a = 0; a < x.rank(); ++a) {
        if (axes.empty() || axes.contains(a)) order.push_back(a);
      }
      const Given rows = r.net.moved(x, [&](const Given& from) { return from.transposed(order); });
      const int64_t outer = kept > 0 ? rows.dim(0) : 1;
      if (kind == "Max")
        return pooled(rows.reshaped({outer, out.count() / outer, 1, rows.shape.count(kept)}));
      const char* operation = kind == "Mean"  ? "MEAN"
                              : kind == "Sum" ? "SUM"
                              : kind == "L1"  ? "ASUM"
                                              : "SUMSQ";
      const Given y =
          r.net.add("Reduction", {rows},
                    cat("reduction_param { operation: ", operation, " axis: ", kept, " }"));
      return (kind == "L2" ? r.net.add("Power", {y}, "power_param { power: 0.5 }") : y)
          .reshaped(out);
    });

// Gives the values and the places. Where the lowest place is to win a tie, the axis is reversed.
Givens as_argmax(OnnxReader& r, int axis, int64_t k, bool last_wins) {
  Given x = r.in();
  Integers backwards(tracked_count({x.dim(axis)}));
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  if (!last_wins) x = r.net.taken(x, axis, backwards);
  const std::string options = cat("argmax_param { axis: ", axis, " top_k: ", k);
  Given places = r.net.add("ArgMax", {x}, options + " }");
  if (!last_wins)
    places =
        r.net.add("Power", {places}, cat("power_param { scale: -1 shift: ", x.dim(axis) - 1, " }"));
  places.integral = true;
  return {r.net.add("ArgMax", {x}, options + " out_max_val: true }"), places};
}

MINI_REGISTER_IMPORT({"ArgMax"}, [](OnnxReader& r) {
  const int axis = r.in().axis(r.integer("axis", 0));
  const Given y = as_argmax(r, axis, 1, r.integer("select_last_index", 0) != 0)[1];
  return r.integer("keepdims", 1) != 0
             ? y
             : y.reshaped(y.shape.slice(0, axis) + y.shape.slice(axis + 1));
});

MINI_REGISTER_IMPORT({"TopK"}, [](OnnxReader& r) {
  r.expect("largest", 1);
  r.integer("sorted", 1);
  const Integers k = r.list("k", 1).value_or(Integers{});
  require(k.size() == 1, "it lacks k");
  const Givens both = as_argmax(r, r.in().axis(r.integer("axis", -1)), k[0], false);
  r.out(1, both[1]);
  return both[0];
});

}  // namespace
}  // namespace mini
