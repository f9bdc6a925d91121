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

// Backward gathers too, and so needs no atomics. A thread takes the same place in two samples.
template <class T, int N>
struct Resample {
  View<const T, 2> from;  // a row for each pixel
  View<T, 2> to;
  Taps rows, columns;
  int64_t samples, from_height, from_width, to_height, to_width;
  float fill;

  MINI_KERNEL void operator()(int64_t pair, int64_t y, int64_t x, int64_t pack) const {
    const int top = rows.starts[y];
    const int bottom = rows.starts[y + 1];
    const int left = columns.starts[x];
    const int right = columns.starts[x + 1];
    const bool both = 2 * pair + 1 < samples;
    Pack<N> first = Pack<N>::all(top == bottom || left == right ? fill : 0);
    Pack<N> second = first;
    for (int v = top; v < bottom; ++v) {
      const Tap row = rows.all[v];
      const int64_t line = (2 * pair * from_height + row.from) * from_width;
      for (int h = left; h < right; ++h) {
        const int64_t pixel = line + columns.all[h].from;
        const float weight = row.weight * columns.all[h].weight;
        first = first + from.template load<N>(pixel, pack * N) * weight;
        second =
            second +
            from.template load_if<N>(both, pixel + from_height * from_width, pack * N) * weight;
      }
    }
    const int64_t pixel = (2 * pair * to_height + y) * to_width + x;
    to.store(first, pixel, pack * N);
    if (both) to.store(second, pixel + to_height * to_width, pack * N);
  }
};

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
  with_type_and_lanes(to.type(), to.dim(1), [&]<class T, int N>() {
    r.for_each(
        {ceil_div(to.dim(0), 2), to.dim(2), to.dim(3), to.dim(1) / N},
        Resample<T, N>{pixel_rows(from), pixel_rows(to), taps(2), taps(3), to.dim(0), from.dim(2),
                       from.dim(3), to.dim(2), to.dim(3), transposed ? 0 : fill_});
  });
}

}  // namespace mini
