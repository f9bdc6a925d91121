// Concat, and Slice, its reverse. In memory each part is a block of the whole's columns: along the
// channels of images, a row is a pixel; otherwise it is all from `axis` on.
#include <algorithm>
#include <numeric>

#include "layers/mini.h"

namespace mini {
namespace {

template <class T, int N>
struct CopyColumns {
  View<const T, 2> from;
  View<T, 2> to;
  int64_t from_first, to_first;

  MINI_KERNEL void operator()(int64_t row, int64_t pack) const {
    to.store(from.template load<N>(row, from_first + pack * N), row, to_first + pack * N);
  }
};

class Parts : public Layer {
 protected:
  static int axis_of(const Port& x, const Options& o, const char* old_field) {
    if (o.has("axis") && o.has(old_field))
      o.refuse(old_field, cat("both axis and the older ", old_field, " are set"), "keep axis");
    return x.axis(o, o.has(old_field) ? old_field : "axis");
  }

  void lay_out(const Port& whole, const std::vector<Port>& parts, int axis) {
    const bool channels = axis == 1 && whole.rank() > 2;
    const int64_t inner = channels ? 1 : whole.shape().count(axis + 1);
    axis_ = axis;
    starts_ = {0};
    for (const Port& part : parts) {
      starts_.push_back(starts_.back() + inner * part.dim(axis));
      channels ? part.any_type().channels_last() : part.any_type();
    }
    channels ? whole.any_type().channels_last() : whole.any_type();
  }

  int count() const { return static_cast<int>(starts_.size()) - 1; }

  void copy(Run& r, int i, const Tensor& given_part, const Tensor& given_whole,
            bool joining) const {
    const int64_t start = starts_[i];
    const Tensor part = given_part.as_stored({-1, starts_[i + 1] - start});
    const Tensor whole = given_whole.as_stored({-1, starts_.back()});
    with_packs(whole.type(), std::gcd(std::gcd(start, part.dim(1)), whole.dim(1)),
               [&]<class T, int N>() {
                 r.for_each({part.dim(0), part.dim(1) / N},
                            joining ? CopyColumns<T, N>{part, whole, 0, start}
                                    : CopyColumns<T, N>{whole, part, start, 0});
               });
  }

  int axis_ = 1;

 private:
  std::vector<int64_t> starts_;  // of each part's columns, and then their end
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
    lay_out(y, parts, axis);
    for (int i = 0; i < count(); ++i) s.backward_stage(cat(i), {y.diff()}, {parts[i].diff()});
  }

  void forward(Run& r) const override {
    for (int i = 0; i < count(); ++i) copy(r, i, r.bottom(i), r.top(0), true);
  }

  void backward(Run& r) const override {
    const int i = std::stoi(std::string(r.stage()));
    copy(r, i, r.bottom_diff(i), r.top_diff(0), false);
  }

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
    lay_out(x, parts, axis);
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    for (int i = 0; i < count(); ++i) copy(r, i, r.top(i), r.bottom(0), false);
  }

  void backward(Run& r) const override {
    for (int i = 0; i < count(); ++i) copy(r, i, r.top_diff(i), r.bottom_diff(0), true);
  }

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

}  // namespace
}  // namespace mini
