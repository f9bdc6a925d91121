// Changes of layout, which may change the type too.
#include <numeric>

#include "core/formula/formula.h"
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
    const auto is_real = [&](int k) { return run * kRun + k < in.dim(1); };
    Pack<kRun> pack;
    detail::knowing(in.type(), [&] {
      MINI_UNROLL
      for (int k = 0; k < kRun; ++k)
        pack[k] = in.load_if<1>(is_real(k), image, run * kRun + k, column)[0];
    });
    if (in.dim(1) % kRun == 0) return out.store(pack, image, column, run * kRun);
    MINI_UNROLL
    for (int k = 0; k < kRun; ++k) {
      if (is_real(k)) out(image, column, run * kRun + k) = pack[k];
    }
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

template <int N>
struct Resize {
  View<const Real, 2> from;
  View<Real, 2> to;

  MINI_KERNEL void operator()(int64_t row, int64_t pack) const {
    const bool inside = row < from.dim(0) && pack * N < from.dim(1);
    to.store(from.load_if<N>(inside, row, pack * N), row, pack * N);
  }
};

void resize(Run& r) {
  const Tensor to = r.context().tensor(r.top(0).raw(), r.context().constants<Call>().result);
  with_lanes(std::gcd(to.dim(1), r.bottom(0).dim(1)), [&]<int N>() {
    r.for_each({to.dim(0), to.dim(1) / N}, Resize<N>{r.bottom(0), to});
  });
}
MINI_REGISTER_OP("resize", resize);

}  // namespace
}  // namespace mini
