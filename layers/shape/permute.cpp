// Permute, from SSD, reorders axes. ShuffleChannel, from ShuffleNet, splits the channels into two
// axes and swaps those.
#include <algorithm>

#include "core/net/node.h"
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kMostAxes = 6;

struct Stride {
  int64_t size = 1, from = 0, to = 0;
};

// A thread writes N neighbours, which lie `gap` apart in the source.
template <int N>
struct StridedCopy {
  View<const Real, 1> from;
  View<Real, 1> to;
  int64_t gap;
  Stride axes[kMostAxes];

  MINI_KERNEL void operator()(int64_t a, int64_t b, int64_t c, int64_t d, int64_t e,
                              int64_t f) const {
    const int64_t at[] = {a, b, c, d, e, f};
    int64_t source = 0;
    int64_t target = 0;
    MINI_UNROLL
    for (int axis = 0; axis < kMostAxes; ++axis) {
      source += at[axis] * axes[axis].from;
      target += at[axis] * axes[axis].to;
    }
    if (gap == 1) return to.store(from.load<N>(source), target);
    Pack<N> pack;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) pack[k] = from(source + k * gap);
    to.store(pack, target);
  }
};

// Axis i of `permuted` is axis order[i] of `whole`. It is copied into whichever of the two is not
// the `source`.
enum class Side : uint8_t { whole, permuted };

void copy_permuted(Run& r, const Tensor& whole, const Tensor& permuted,
                   const std::vector<int64_t>& order, Side source) {
  const bool forward = source == Side::whole;
  const Tensor from = (forward ? whole : permuted).as_stored({-1});
  const Tensor to = (forward ? permuted : whole).as_stored({-1});
  std::vector<Stride> axes;
  for (int i = 0; i < std::ssize(order); ++i) {
    Stride axis{permuted.dim(i), whole.format().strides()[order[i]],
                permuted.format().strides()[i]};
    if (!forward) std::swap(axis.from, axis.to);
    if (axis.size > 1) axes.push_back(axis);
  }
  // Axes that are neighbours on both sides become one.
  std::ranges::sort(axes, std::greater<>(), &Stride::to);
  for (auto i = std::ssize(axes) - 1; i > 0; --i) {
    if (axes[i - 1].from != axes[i].from * axes[i].size) continue;
    axes[i].size *= axes[i - 1].size;
    axes.erase(axes.begin() + i - 1);
  }
  if (axes.size() <= 1) return r.map(to, Identity{}, from);

  const Stride row = axes.back();
  with_lanes(row.size, [&]<int N>() {
    axes.back() = {row.size / N, row.from * N, N};
    // With whole packs to write, neighbouring threads can read neighbours.
    if (N > 1 && row.from > 1)
      std::stable_partition(axes.begin(), axes.end(),
                            [](const Stride& axis) { return axis.from != 1; });
    StridedCopy<N> copy{from, to, row.from};
    std::ranges::copy_backward(axes, std::end(copy.axes));
    Shape grid;
    for (const Stride& axis : copy.axes) grid = grid + Shape{axis.size};
    r.for_each(grid, copy);
  });
}

class Permute : public Layer {
 public:
  explicit Permute(const char* block = "permute_param", const char* field = "order")
      : block_(block), field_(field) {}

 private:
  void setup(Setup& s) override {
    const Options o = s.options(block_);
    const Port x = s.bottom(0).any_type().any_layout();
    if (x.rank() > kMostAxes) {
      x.mismatch(cat("Permute takes up to ", kMostAxes, " axes, and the bottom is ", x.shape()),
                 "join neighbouring axes with a Reshape layer first");
    }
    order_ = o.integers(field_);
    if (!order_.empty() && order_[0] != 0) s.mixes_samples();
    for (const int64_t axis : order_) {
      if (axis < 0 || axis >= x.rank()) {
        x.mismatch(cat(field_, " names axis ", axis, ", and the bottom has the shape ", x.shape()),
                   "axes count from 0");
      }
      if (std::count(order_.begin(), order_.end(), axis) > 1)
        o.refuse(field_, cat(field_, " names axis ", axis, " twice"), "name each axis once");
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

  const char* block_;
  const char* field_;
  std::vector<int64_t> order_;
};
MINI_REGISTER_LAYER("Permute", Permute)
    .doc("Reorders up to six axes. Those that `order` leaves out follow in their old order.")
    .example("permute_param { order: [0, 2, 3, 1] }", {{2, 3, 4, 5}})
    .example("permute_param { order: 2 }", {{2, 3, 4}})
    .example("permute_param { order: [0, 2, 1] }", {{2, 8, 16}})
    .example("permute_param { order: [1, 0] }", {{2, 3, 8}});

struct ForksTranspose : Permute {
  ForksTranspose() : Permute("transpose_param", "dim") {}
};
MINI_REGISTER_LAYER("Transpose", ForksTranspose)
    .options("transpose_param", {{"dim", Field::Kind::integers}})
    .doc("Another name for Permute, whose order is `dim`.")
    .example("transpose_param { dim: [1, 0, 2] }", {{2, 3, 4}});

// Swaps the last two axes of [pixels, groups, members].
struct Deal {
  View<const Real, 1> from;
  View<Real, 1> to;
  int64_t groups, members;

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, to.dim(0)); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    const int64_t round = quotient(first, groups);
    const int64_t pixel = quotient(round, members);
    int64_t start = pixel * groups * members;
    int64_t member = round - pixel * members;
    int64_t group = first - round * groups;
    Pack<N> pack;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      pack[k] = from(start + group * members + member);
      if (++group < groups) continue;
      group = 0;
      if (++member < members) continue;
      member = 0;
      start += groups * members;
    }
    to.store(pack, first);
  }
};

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
    r.for_each({ceil_div(to.count(), AnyReals::kWidth)},
               Deal{from.as_stored({-1}), to.as_stored({-1}), groups, from.dim(1) / groups});
  }

  int64_t groups_ = 1;
};
MINI_REGISTER_LAYER("ShuffleChannel", ShuffleChannel)
    .doc("Deals the channels of `group` groups out in turn, as in ShuffleNet.")
    .example("shuffle_channel_param { group: 2 }", {{2, 6, 2, 3}});

}  // namespace
}  // namespace mini
