#include "layers/dense/bias_gradient.h"

namespace mini {
namespace {

template <class T, int N, bool Masks>
struct SumRows {
  View<const T, 2> dy;
  View<const T, 2> y;
  View<T, 2> masked;
  View<float, 1> sums;

  MINI_KERNEL Pack<N> operator()(int64_t pack, int64_t row) const {
    Pack<N> g = dy.template load<N>(row, pack * N);
    if constexpr (Masks) {
      const Pack<N> out = y.template load<N>(row, pack * N);
      MINI_LANES
      for (int k = 0; k < N; ++k) g[k] = out[k] > 0 ? g[k] : 0;
      masked.store(g, row, pack * N);
    }
    return g;
  }
  MINI_KERNEL void finish(int64_t pack, const Pack<N>& total) const { sums.store(total, pack * N); }
};

struct Mask {
  MINI_KERNEL float operator()(float dy, float y) const { return y > 0 ? dy : 0; }
};

}  // namespace

Slot declare_bias_stage(Setup& s, std::optional<Port> bias, Port y, std::optional<Port> masked) {
  std::vector<Slot> reads = {y.diff()};
  std::vector<Slot> writes;
  if (bias) writes.push_back(bias->diff());
  if (masked) {
    reads.push_back(y);
    writes.push_back(*masked);
  }
  s.backward_stage("bias", reads, writes);
  return masked ? Slot(*masked) : y.diff();
}

void declare_product_stages(Setup& s, Slot dz, Port x, Slot kept, Port w, double flops) {
  s.node().flops = flops;
  s.node().stages.push_back({"bottom", {dz, w}, {x.diff()}, flops});
  s.node().stages.push_back({"weights", {dz, kept}, {w.diff()}, flops});
}

void sum_rows(Run& r, const Tensor& rows, const Tensor& out) {
  with_packs(rows.type(), rows.dim(1), [&]<class T, int N>() {
    r.reduce(rows.dim(1) / N, rows.dim(0), SumRows<T, N, false>{.dy = rows, .sums = out},
             Adjacent::outputs);
  });
}

void bias_stage(Run& r, int64_t channels, bool has_bias, bool relu) {
  const Shape rows = {-1, channels};
  const Tensor dy = r.top_diff(0).as_stored(rows);
  if (!relu) return sum_rows(r, dy, r.param_diff(1));
  if (!has_bias || !r.param_diff(1).wanted())
    return r.map(r.scratch(0), Mask{}, r.top_diff(0), r.top(0));
  with_packs(dy.type(), channels, [&]<class T, int N>() {
    r.reduce(channels / N, dy.dim(0),
             SumRows<T, N, true>{dy, r.top(0).as_stored(rows), r.scratch(0).as_stored(rows),
                                 r.param_diff(1)},
             Adjacent::outputs);
  });
}

bool is_plain_relu(const Node& relu) {
  return relu.spec.options.child("relu_param").real("negative_slope") == 0;
}

}  // namespace mini
