// A thread takes a pack of channels of a run of pixels. Backward gathers from the windows that
// cover its pixels, so it needs no atomics.
#include "layers/vision/large_windows.h"

namespace mini {
namespace {

using Axis = Pooler::Axis;
using Range = Pooler::Range;

// Several threads may share one window. A term is a run of the taps in one of its rows, and an
// output is a pack of a pixel.
template <class T, int N, class Place, bool Max, class Size>
struct PoolWindows {
  View<const T, 4, Size> x;  // of a known type, so that a run's loads are in flight together
  View<Real, 4> y;
  View<Place, 4> winner;
  Axis v, h;

  struct Output {
    int64_t n;
    int row, column, c;
  };

  MINI_KERNEL Output locate(int64_t output) const {
    const auto packs = static_cast<uint32_t>(x.dim(3) / N);
    const int64_t pixel = quotient(output, packs);
    const int64_t line = quotient(pixel, h.out);
    const int64_t n = quotient(line, v.out);
    return {n, static_cast<int>(line - n * v.out), static_cast<int>(pixel - line * h.out),
            static_cast<int>(output - pixel * packs) * N};
  }

  MINI_KERNEL int runs() const { return (h.kernel + kRun<N> - 1) / kRun<N>; }

  MINI_KERNEL auto operator()(int64_t output, int64_t term) const {
    const Output at = locate(output);
    const int down = static_cast<int>(term) / runs();
    const int iy = v.start(at.row) + down;
    const int left = h.start(at.column);
    const int first = left + (static_cast<int>(term) - down * runs()) * kRun<N>;
    const int end = iy >= 0 && iy < v.in ? lesser(left + h.kernel, h.in) : 0;
    const auto real = [&](int j) { return first + j >= 0 && first + j < end; };
    Pack<N> values[kRun<N>];
    MINI_UNROLL
    for (int j = 0; j < kRun<N>; ++j)
      values[j] = x.template load_if<N>(real(j), at.n, iy, first + j, at.c);
    std::conditional_t<Max, Winners<N>, Pack<N>> total;
    MINI_UNROLL
    for (int j = 0; j < kRun<N>; ++j) {
      if constexpr (Max) {
        const auto tap = static_cast<float>(down * h.kernel + first + j - left);
        if (real(j)) total = total + Winners<N>{values[j], Pack<N>::all(tap)};
      } else {
        total = total + values[j];
      }
    }
    return total;
  }

  // A window beyond the image gives 0, where Caffe gives -FLT_MAX.
  MINI_KERNEL void finish(int64_t output, const Winners<N>& found) const {
    const Output at = locate(output);
    const bool real = found.place[0] < INFINITY;
    y.store(real ? found.best : Pack<N>{}, at.n, at.row, at.column, at.c);
    winner.store(real ? found.place : Pack<N>{}, at.n, at.row, at.column, at.c);
  }

  MINI_KERNEL void finish(int64_t output, const Pack<N>& sum) const {
    const Output at = locate(output);
    const float share = 1 / static_cast<float>(v.counted(at.row) * h.counted(at.column));
    y.store(sum * share, at.n, at.row, at.column, at.c);
  }
};

template <int N, class Place, bool Max, class Size>
struct UnpoolWindows {
  View<const Real, 4, Size> dy;
  View<Real, 4, Size> dx;
  View<const Place, 4, Size> winner;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t run, int64_t pack) const {
    const auto iy = static_cast<int>(row);
    const int first = static_cast<int>(run) * kRun<N>;
    const Range rows = v.windows(iy);
    const Range columns = {h.windows(first).first, h.windows(first + kRun<N> - 1).end};
    Pack<N> sums[kRun<N>];
    for (int oy = rows.first; oy < rows.end; ++oy) {
      for (int ox = columns.first; ox < columns.end; ++ox) {
        const Pack<N> place = winner.template load_if<N>(Max, n, oy, ox, pack * N);
        const Pack<N> g = dy.template load<N>(n, oy, ox, pack * N) *
                          (Max ? 1 : 1 / static_cast<float>(v.counted(oy) * h.counted(ox)));
        MINI_UNROLL
        for (int j = 0; j < kRun<N>; ++j) {
          const int across = first + j - h.start(ox);
          if (across < 0 || across >= h.kernel) continue;
          const auto here = static_cast<float>((iy - v.start(oy)) * h.kernel + across);
          MINI_LANES
          for (int k = 0; k < N; ++k) {
            const float term = g[k];
            sums[j][k] += !Max || place[k] == here ? term : 0;
          }
        }
      }
    }
    MINI_UNROLL
    for (int j = 0; j < kRun<N>; ++j) {
      if (first + j < h.in) dx.store(sums[j], n, row, first + j, pack * N);
    }
  }
};

// Caffe's second top: the winner's position in its image.
template <class Place>
struct WriteMask {
  View<const Place, 4> winner;
  View<float, 4> mask;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t row, int64_t column) const {
    const auto place = static_cast<int>(winner(n, c, row, column));
    const int64_t iy = v.start(static_cast<int>(row)) + place / h.kernel;
    const int64_t ix = h.start(static_cast<int>(column)) + place % h.kernel;
    mask(n, c, row, column) = iy < v.in && ix < h.in ? static_cast<float>(iy * h.in + ix) : -1;
  }
};

Tensor pixels(const Tensor& t) { return t.as_stored({t.dim(0), t.dim(2), t.dim(3), t.dim(1)}); }

// Calls body<N, Place, Max, Size>().
template <class Body>
void with_form(const Run& r, const Pooler& pooler, const Shape& in, const Body& body) {
  with_size(std::max(in.count(), pooler.pooled(in).count()), [&]<class Size>() {
    with_lanes(in[1], [&]<int N>() {
      if (!pooler.is_max()) return body.template operator()<N, float, false, Size>();
      r.scratch(0).type() == Type::u8 ? body.template operator()<N, uint8_t, true, Size>()
                                      : body.template operator()<N, float, true, Size>();
    });
  });
}

}  // namespace

void pool_large_windows(Run& r, const Pooler& pooler) {
  const Axis v = pooler.vertical();
  const Axis h = pooler.horizontal();
  with_form(r, pooler, r.bottom(0).shape(), [&]<int N, class Place, bool Max, class Size>() {
    with_type(r.bottom(0).type(), [&]<class T>() {
      PoolWindows<T, N, Place, Max, Size> kernel{
          .x = pixels(r.bottom(0)), .y = pixels(r.top(0)), .v = v, .h = h};
      if (Max) kernel.winner = pixels(r.scratch(0));
      r.reduce(r.top(0).count() / N, int64_t{v.kernel} * kernel.runs(), kernel, Adjacent::outputs);
    });
    if (r.count(Role::top) > 1)
      r.for_each(r.top(1).shape(), WriteMask<Place>{r.scratch(0), r.top(1), v, h});
  });
}

void unpool_large_windows(Run& r, const Pooler& pooler) {
  const Tensor dx = pixels(r.bottom_diff(0));
  with_form(r, pooler, r.bottom_diff(0).shape(), [&]<int N, class Place, bool Max, class Size>() {
    UnpoolWindows<N, Place, Max, Size> kernel{
        .dy = pixels(r.top_diff(0)), .dx = dx, .v = pooler.vertical(), .h = pooler.horizontal()};
    if (Max) kernel.winner = pixels(r.scratch(0));
    r.for_each({dx.dim(0), dx.dim(1), ceil_div(dx.dim(2), kRun<N>), dx.dim(3) / N}, kernel);
  });
}

}  // namespace mini
