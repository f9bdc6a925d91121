#include "layers/dense/sum_rows.h"

namespace mini {
namespace {

template <int N>
struct SumRows {
  View<const Real, 2> rows;
  View<float, 1> sums;

  MINI_KERNEL Pack<N> operator()(int64_t pack, int64_t row) const {
    return rows.load<N>(row, pack * N);
  }
  MINI_KERNEL void finish(int64_t pack, const Pack<N>& total) const { sums.store(total, pack * N); }
};

}  // namespace

void sum_rows(Run& r, const Tensor& rows, const Tensor& out) {
  with_lanes(rows.dim(1), [&]<int N>() {
    r.reduce(rows.dim(1) / N, rows.dim(0), SumRows<N>{rows, out}, Adjacent::outputs);
  });
}

}  // namespace mini
