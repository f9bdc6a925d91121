// Concat, and Slice, its reverse. In memory each part is some of the whole's columns: along the
// channels a row is a pixel, and otherwise it is all that follows the axis.
#include <algorithm>
#include <numeric>

#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

class Parts : public Layer {
 protected:
  static int axis_of(const Port& x, const Options& o, const char* old_field) {
    if (o.has("axis") && o.has(old_field))
      o.refuse(old_field, cat("both axis and the older ", old_field, " are set"), "keep axis");
    return x.axis(o, o.has(old_field) ? old_field : "axis");
  }

  void lay_out(Setup& s, const Port& whole, const std::vector<Port>& parts, int axis) {
    axis_ = axis;
    shape_ = whole.shape();
    // Three axes are those of tokens, which lie plain, as often as those of a signal's channels.
    const auto declare = [&](const Port& port) {
      shape_.rank() == 3 ? port.any_type().any_layout() : port.any_type().channels_last();
    };
    for (const Port& part : parts) {
      declare(part);
      counts_.push_back(part.count());
    }
    declare(whole);
    s.backward_reads({});
    s.formulas();
  }

  int count() const { return static_cast<int>(counts_.size()); }

  void put_together(Run& r, Role parts, const Tensor& whole) const {
    std::vector<Term> all;
    all.reserve(counts_.size());
    for (int i = 0; i < count(); ++i)
      all.push_back(Term(r.at({parts, i})).as(rows(whole, counts_[i])));
    r.write(whole, join_channels(all, whole.type()));
  }

  void take_apart(Run& r, const Tensor& whole, Role parts) const {
    const Term all = Term(whole).as(rows(whole, whole.count()));
    int64_t first = 0;
    for (int i = 0; i < count(); ++i) {
      const int64_t width = rows(whole, counts_[i])[2];
      r.write(r.at({parts, i}), slice_channels(all, first, width));
      first += width;
    }
  }

  int axis_ = 1;

 private:
  // Of so many elements, which lie as the whole does.
  Dims rows(const Tensor& whole, int64_t elements) const {
    const int64_t samples = axis_ > 0 ? shape_[0] : 1;
    const int64_t lines = axis_ == 0                               ? 1
                          : whole.format().layout == Layout::plain ? shape_.count(1, axis_)
                          : axis_ == 1                             ? shape_.count(2)
                                                                   : shape_.count(2, axis_);
    return {samples, lines, elements / (samples * lines)};
  }

  Shape shape_;
  std::vector<int64_t> counts_;
};

class Concat : public Parts {
  void setup(Setup& s) override {
    const Port first = s.bottom(0);
    const int axis = axis_of(first, s.options("concat_param"), "concat_dim");
    std::vector<Port> parts;
    int64_t total = 0;
    for (int i = 0; i < s.bottom_count(); ++i) {
      const Port x = parts.emplace_back(s.bottom(i).rank(first.rank()));
      x.shaped(first.shape().with(axis, x.dim(axis)),
               cat("the bottoms may differ only in axis ", axis));
      total += x.dim(axis);
    }
    const Port y = s.top(0, first.shape().with(axis, total));
    lay_out(s, y, parts, axis);
  }

  void forward(Run& r) const override { put_together(r, Role::bottom, r.top(0)); }
  void backward(Run& r) const override { take_apart(r, r.top_diff(0), Role::bottom_diff); }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("Concat", w.bottoms(), {{"axis", axis_}}));
  }
};
MINI_REGISTER_LAYER("Concat", Concat)
    .doc("Joins its bottoms along `axis`. They must agree in every other axis.")
    .example("", {{2, 8, 2, 3}, {2, 16, 2, 3}, {2, 8, 2, 3}})
    .example("concat_param { axis: 0 }", {{2}, {1}, {3}})
    .example("concat_param { axis: -1 }", {{2, 3, 1}, {2, 3, 4}});

class Slice : public Parts {
  void setup(Setup& s) override {
    const Options o = s.options("slice_param");
    const Port x = s.bottom(0);
    const int axis = axis_of(x, o, "slice_dim");
    const int tops = std::max(s.top_count(), 1);
    const int64_t size = x.dim(axis);
    std::vector<int64_t> ends = o.integers("slice_point");
    if (ends.empty() && size % tops != 0) {
      x.mismatch(
          cat("axis ", axis, " of ", x.shape(), " does not divide into ", tops, " equal tops"),
          "give slice_point");
    }
    for (int i = 1; i < tops && !o.has("slice_point"); ++i) ends.push_back(size / tops * i);
    ends.push_back(size);
    if (std::ssize(ends) != tops || ends[0] < 1 ||
        std::adjacent_find(ends.begin(), ends.end(), std::greater_equal<>()) != ends.end()) {
      o.refuse("slice_point",
               cat("the slice points do not cut an axis of ", size, " into ", counted(tops, "top")),
               "give one fewer than the tops, rising, and inside the axis");
    }
    std::vector<Port> parts;
    for (int i = 0; i < tops; ++i)
      parts.push_back(s.top(i, x.shape().with(axis, ends[i] - (i > 0 ? ends[i - 1] : 0))));
    lay_out(s, x, parts, axis);
  }

  void forward(Run& r) const override { take_apart(r, r.bottom(0), Role::top); }
  void backward(Run& r) const override { put_together(r, Role::top_diff, r.bottom_diff(0)); }

  void to_onnx(OnnxWriter& w) const override {
    Integers ends = w.options("slice_param").integers("slice_point");
    if (ends.empty()) return w.tops(w.graph.node("Split", w.bottoms(), {{"axis", axis_}}, count()));
    ends.push_back(INT64_MAX);
    for (int i = 0; i < count(); ++i)
      w.top(i, w.slice(w.bottom(0), axis_, i == 0 ? 0 : ends[i - 1], ends[i]));
  }
};
MINI_REGISTER_LAYER("Slice", Slice)
    .doc("Cuts its bottom along `axis` at each `slice_point`, or else into equal tops.")
    .example("slice_param { slice_point: 1 }", {{2, 4, 3}}, 2);

MINI_REGISTER_IMPORT({"Concat"}, [](OnnxReader& r) {
  const int axis = r.in().axis(r.integer("axis"));
  Givens parts;
  int64_t size = 0;
  for (int i = 0; i < r.inputs(); ++i) {
    if (r.in(i).count() == 0) continue;
    const Given& part = parts.emplace_back(r.in(i));
    require(
        part.rank() == r.in().rank() && part.shape.with(axis, 1) == parts[0].shape.with(axis, 1),
        "its parts do not fit");
    size += part.dim(axis);
  }
  if (parts.size() <= 1) return parts.empty() ? r.in() : parts[0];
  if (!std::ranges::all_of(parts, &Given::is_constant)) {
    Given y = r.net.add("Concat", parts, axis == 1 ? "" : cat("concat_param { axis: ", axis, " }"));
    y.integral = parts[0].integral;
    return y;
  }
  const Shape shape = parts[0].shape.with(axis, size);
  std::vector<double> values;
  values.reserve(tracked_count(shape));
  for (int64_t outer = 0; outer < shape.count(0, axis); ++outer) {
    for (const Given& part : parts) {
      const int64_t run = part.shape.count(axis);
      for (int64_t i = 0; i < run; ++i) values.push_back(part[outer * run + i]);
    }
  }
  Given y = Given::constant(shape, std::move(values), parts[0].integral);
  y.learnt = std::ranges::any_of(parts, &Given::learnt);
  return y;
});

}  // namespace
}  // namespace mini
