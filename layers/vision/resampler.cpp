#include "layers/vision/resampler.h"

namespace mini {
namespace {

struct Tap {
  int32_t from;
  float weight;
};

// The taps of place i are those from starts[i] to starts[i + 1].
struct Taps {
  const int32_t* starts;
  const Tap* all;
};

// Backward gathers too, and so needs no atomics.
template <int N>
struct Resample {
  View<const Real, 4> from;
  View<Real, 4> to;
  Taps rows, columns;
  float fill;

  MINI_KERNEL void operator()(int64_t n, int64_t y, int64_t x, int64_t pack) const {
    const int top = rows.starts[y];
    const int bottom = rows.starts[y + 1];
    const int left = columns.starts[x];
    const int right = columns.starts[x + 1];
    Pack<N> sum = Pack<N>::all(top == bottom || left == right ? fill : 0);
    for (int v = top; v < bottom; ++v) {
      const Tap row = rows.all[v];
      for (int h = left; h < right; ++h) {
        const Tap column = columns.all[h];
        sum = sum + from.load<N>(n, row.from, column.from, pack * N) * (row.weight * column.weight);
      }
    }
    to.store(sum, n, y, x, pack * N);
  }
};

Tensor by_pixel(const Tensor& t) { return t.as_stored({t.dim(0), t.dim(2), t.dim(3), t.dim(1)}); }

}  // namespace

void Resampler::declare(Setup& s, int64_t height, int64_t width) {
  constexpr int64_t kLongestSide = 1 << 24;
  in_ = s.bottom(0).any_type().channels_last().shape();
  out_ = {in_[0], in_[1], height, width};
  if (std::max({height, width, in_[2], in_[3]}) > kLongestSide) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat("the layer takes sides up to 2^24, and would make ", out_, " from ", in_),
         .help = "use smaller images"});
  }
  s.top(0, out_).any_type().channels_last();
  s.backward_reads({});
}

void Resampler::apply(Run& r, const Tensor& from, const Tensor& to, bool transposed) const {
  const auto taps = [&](int axis) {
    std::vector<std::vector<Tap>> lists(to.dim(axis));
    for (int64_t place = 0; place < out_[axis]; ++place) {
      for (const auto& [source, weight] : shares(axis, place)) {
        if (weight != 0)
          lists[transposed ? source : place].push_back(
              {static_cast<int32_t>(transposed ? place : source), static_cast<float>(weight)});
      }
    }
    std::vector<int32_t> starts = {0};
    std::vector<Tap> all;
    for (const std::vector<Tap>& list : lists) {
      all.insert(all.end(), list.begin(), list.end());
      starts.push_back(static_cast<int32_t>(all.size()));
    }
    all.emplace_back();  // so that it is never empty
    return Taps{r.context().table(starts), r.context().table(all)};
  };
  const Tensor out = by_pixel(to);
  with_lanes(out.dim(3), [&]<int N>() {
    r.for_each(out.shape().with(3, out.dim(3) / N),
               Resample<N>{by_pixel(from), out, taps(2), taps(3), transposed ? 0 : fill_});
  });
}

}  // namespace mini
