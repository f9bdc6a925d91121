// Changes of layout, which may change the type too.
#include "layers/built_in.h"

namespace mini {
namespace {

// Swaps the last two axes. A thread moves a column of kRun elements: neighbouring threads read
// neighbouring elements, and each writes a whole 32-byte sector or half of one.
struct Transpose {
  static constexpr int kRun = 8;

  View<const Real, 3> in;
  View<Real, 3> out;

  MINI_KERNEL void operator()(int64_t image, int64_t run, int64_t column) const {
    if (in.dim(1) % kRun == 0) {
      Pack<kRun> pack;
      MINI_UNROLL
      for (int k = 0; k < kRun; ++k) pack[k] = in(image, run * kRun + k, column);
      out.store(pack, image, column, run * kRun);
      return;
    }
    const int64_t end = lesser(in.dim(1), (run + 1) * kRun);
    for (int64_t row = run * kRun; row < end; ++row)
      out(image, column, row) = in(image, row, column);
  }
};

void convert(Run& r) {
  const Tensor in = r.bottom(0);
  const Tensor out = r.top(0);
  const Shape& shape = in.shape();
  const bool to_last = in.layout() == Layout::plain;
  const int64_t rows = to_last ? shape[1] : shape.count(2);
  const int64_t columns = to_last ? shape.count(2) : shape[1];
  r.for_each({shape[0], ceil_div(rows, Transpose::kRun), columns},
             Transpose{in.as_stored({-1, rows, columns}), out.as_stored({-1, columns, rows})});
}

MINI_REGISTER_OP("convert", convert);

}  // namespace
}  // namespace mini
