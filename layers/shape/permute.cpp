// Permute, from SSD, reorders axes. ShuffleChannel, from ShuffleNet, splits the channels into two
// axes and swaps those.
#include <algorithm>

#include "core/net/node.h"
#include "layers/mini.h"

namespace mini {
namespace {

constexpr int kMostAxes = 6;

template <class T>
struct StridedCopy {
  View<const T, 1> from;
  View<T, 1> to;
  int64_t from_strides[kMostAxes], to_strides[kMostAxes];

  MINI_KERNEL void operator()(int64_t a, int64_t b, int64_t c, int64_t d, int64_t e,
                              int64_t f) const {
    const int64_t at[] = {a, b, c, d, e, f};
    int64_t source = 0;
    int64_t target = 0;
    MINI_UNROLL
    for (int axis = 0; axis < kMostAxes; ++axis) {
      source += at[axis] * from_strides[axis];
      target += at[axis] * to_strides[axis];
    }
    to(target) = from(source);
  }
};

// Axis i of `permuted`, which is plain, is axis order[i] of `whole`. It is copied into whichever of
// the two is not the `source`.
enum class Side : uint8_t { whole, permuted };

void copy_permuted(Run& r, const Tensor& whole, const Tensor& permuted,
                   const std::vector<int64_t>& order, Side source) {
  const bool forward = source == Side::whole;
  const std::vector<int64_t> whole_strides = whole.format().strides();
  const std::vector<int64_t> permuted_strides = permuted.format().strides();
  const size_t unused = kMostAxes - order.size();
  with_type(whole.type(), [&]<class T>() {
    StridedCopy<T> copy{(forward ? whole : permuted).as_stored({-1}),
                        (forward ? permuted : whole).as_stored({-1})};
    for (size_t i = 0; i < order.size(); ++i) {
      (forward ? copy.from_strides : copy.to_strides)[unused + i] = whole_strides[order[i]];
      (forward ? copy.to_strides : copy.from_strides)[unused + i] = permuted_strides[i];
    }
    r.for_each(Shape(std::vector<int64_t>(unused, 1)) + permuted.shape(), copy);
  });
}

class Permute : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("permute_param");
    const Port x = s.bottom(0).any_type().any_layout();
    if (x.rank() > kMostAxes) {
      x.mismatch(cat("Permute takes up to ", kMostAxes, " axes, and the bottom is ", x.shape()),
                 "join neighbouring axes with a Reshape layer first");
    }
    order_ = o.integers("order");
    if (!order_.empty() && order_[0] != 0) s.mixes_samples();
    for (const int64_t axis : order_) {
      if (axis >= x.rank()) {
        x.mismatch(cat("order names axis ", axis, ", and the bottom has the shape ", x.shape()),
                   "axes count from 0");
      }
      if (std::count(order_.begin(), order_.end(), axis) > 1)
        o.refuse("order", cat("order names axis ", axis, " twice"), "name each axis once");
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::count(order_.begin(), order_.end(), axis) == 0) order_.push_back(axis);
    }
    Shape out;
    for (const int64_t axis : order_) out = out + Shape{x.shape()[static_cast<int>(axis)]};
    const Port y = s.top(0, out).any_type();
    for (int i = 0; i < x.rank(); ++i) y.sized_by(i, x.dim(static_cast<int>(order_[i])));
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    copy_permuted(r, r.bottom(0), r.top(0), order_, Side::whole);
  }
  void backward(Run& r) const override {
    copy_permuted(r, r.bottom_diff(0), r.top_diff(0), order_, Side::permuted);
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, order_.empty() ? w.bottom(0) : w.op("Transpose", w.bottoms(), {{"perm", order_}}));
  }

  std::vector<int64_t> order_;
};
MINI_REGISTER_LAYER("Permute", Permute)
    .doc("Reorders up to six axes. Those that `order` leaves out follow in their old order.")
    .example("permute_param { order: [0, 2, 3, 1] }", {{2, 3, 4, 5}})
    .example("permute_param { order: 2 }", {{2, 3, 4}});

class ShuffleChannel : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("shuffle_channel_param");
    const Port x = s.bottom(0).min_rank(2).any_type().channels_last();
    groups_ = o.extent("group");
    if (x.dim(1) % groups_ != 0) {
      o.refuse("group", cat("group is ", groups_, ", with ", x.dim(1).size, " channels"),
               "group must divide the channels");
    }
    s.top(0, x.shape()).any_type().channels_last();
    s.backward_reads({});
  }

  void forward(Run& r) const override { shuffle(r, r.bottom(0), r.top(0), groups_); }
  void backward(Run& r) const override {
    shuffle(r, r.top_diff(0), r.bottom_diff(0), r.top_diff(0).dim(1) / groups_);
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto grouped =
        w.reshape(w.bottom(0), {-1, groups_, w.in()[1] / groups_, w.in().count(2)});
    w.top(0, w.shaped_as_top(w.op("Transpose", {grouped}, {{"perm", Integers{0, 2, 1, 3}}})));
  }

  static void shuffle(Run& r, const Tensor& from, const Tensor& to, int64_t groups) {
    const int64_t members = from.dim(1) / groups;
    copy_permuted(r, from.as_stored({-1, groups, members}), to.as_stored({-1, members, groups}),
                  {0, 2, 1}, Side::whole);
  }

  int64_t groups_ = 1;
};
MINI_REGISTER_LAYER("ShuffleChannel", ShuffleChannel)
    .doc("Deals the channels of `group` groups out in turn, as in ShuffleNet.")
    .example("shuffle_channel_param { group: 2 }", {{2, 6, 2, 3}});

}  // namespace
}  // namespace mini
