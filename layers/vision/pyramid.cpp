// SPP, spatial pyramid pooling: level l cuts each image into 2^l by 2^l bins and pools them. A row
// of the top holds one level after another, each as [channel, bin row, bin column].
#include "layers/vision/pooler.h"

namespace mini {
namespace {

using Axis = Pooler::Axis;
using Range = Pooler::Range;

// Bins do not overlap, and the padding is shared between the two ends.
MINI_KERNEL Axis bins_along(int64_t side, int level) {
  const auto in = static_cast<int>(side);
  const int bins = 1 << level;
  const int kernel = (in + bins - 1) >> level;
  return {in, bins, kernel, kernel, (kernel * bins - in + 1) / 2};
}

MINI_KERNEL int64_t bins_before(int level) { return ((int64_t{1} << 2 * level) - 1) / 3; }

MINI_KERNEL int64_t place_of(int level, int64_t channels, int64_t c, int row, int column) {
  return channels * bins_before(level) + (((c << level) + row) << level) + column;
}

// The sums of some pixels, or their maxima and where those are. The first of equals wins, and so
// does a NaN.
template <int N, bool Max>
struct Bin {
  Pack<N> value = Pack<N>::all(Max ? -INFINITY : 0);
  Pack<N> place = Pack<N>::all(INFINITY);

  MINI_KERNEL friend Bin operator+(Bin a, const Bin& b) {
    if constexpr (Max) {
      MINI_UNROLL
      for (int k = 0; k < N; ++k) {
        const bool wins = b.value[k] > a.value[k] || is_nan(b.value[k]) ||
                          (b.value[k] == a.value[k] && b.place[k] < a.place[k]);
        a.value[k] = wins ? b.value[k] : a.value[k];
        a.place[k] = wins ? b.place[k] : a.place[k];
      }
    } else {
      a.value = a.value + b.value;
    }
    return a;
  }
};

// An output is a pack of channels of a bin, and a term is one of its rows. A winner is kept as its
// position in the image. A bin that holds only padding gives 0.
template <int N, bool Max>
struct PoolLevel {
  View<const Real, 3> x;  // sample, pixel, channel
  View<Real, 2> y;
  View<float, 3> winners;  // sample, bin, channel
  Axis v, h;
  int level;

  struct Output {
    int64_t n, c;
    int row, column;
  };

  MINI_KERNEL Output locate(int64_t output) const {
    const int64_t bin = quotient(output, x.dim(2) / N);
    return {bin >> 2 * level, output * N - bin * x.dim(2),
            static_cast<int>(bin >> level & (v.out - 1)), static_cast<int>(bin & (h.out - 1))};
  }

  MINI_KERNEL Bin<N, Max> operator()(int64_t output, int64_t line) const {
    const Output at = locate(output);
    const int iy = v.start(at.row) + static_cast<int>(line);
    const Range columns = iy >= 0 && iy < v.in ? h.inputs(at.column) : Range{};
    Bin<N, Max> total;
    for (int ix = columns.first; ix < columns.end; ++ix) {
      const int pixel = iy * h.in + ix;
      total = total +
              Bin<N, Max>{x.load<N>(at.n, pixel, at.c), Pack<N>::all(static_cast<float>(pixel))};
    }
    return total;
  }

  MINI_KERNEL void finish(int64_t output, const Bin<N, Max>& total) const {
    const Output at = locate(output);
    const auto size = static_cast<float>(v.counted(at.row) * h.counted(at.column));
    const bool real = total.place[0] < INFINITY;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      y(at.n, place_of(level, x.dim(2), at.c + k, at.row, at.column)) = !Max ? total.value[k] / size
                                                                        : real ? total.value[k]
                                                                               : 0;
    }
    if constexpr (Max) {
      winners.store(real ? total.place : Pack<N>::all(-1), at.n,
                    place_of(level, 1, 0, at.row, at.column), at.c);
    }
  }
};

template <int N>
struct GatherLevels {
  View<const Real, 2> dy;
  View<const float, 3> winners;
  View<Real, 4> dx;  // as stored
  int levels;
  bool is_max;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const auto here = static_cast<float>(row * dx.dim(2) + column);
    Pack<N> sum;
    for (int level = 0; level < levels; ++level) {
      const Axis v = bins_along(dx.dim(1), level);
      const Axis h = bins_along(dx.dim(2), level);
      const int oy = (static_cast<int>(row) + v.pad) / v.kernel;
      const int ox = (static_cast<int>(column) + h.pad) / h.kernel;
      const Pack<N> won = winners.load_if<N>(is_max, n, place_of(level, 1, 0, oy, ox), pack * N);
      const float share = is_max ? 1 : 1 / static_cast<float>(v.counted(oy) * h.counted(ox));
      MINI_UNROLL
      for (int k = 0; k < N; ++k) {
        if (!is_max || won[k] == here)
          sum[k] += dy(n, place_of(level, dx.dim(3), pack * N + k, oy, ox)) * share;
      }
    }
    dx.store(sum, n, row, column, pack * N);
  }
};

class Pyramid : public Layer {
  void setup(Setup& s) override {
    constexpr int kMostLevels = 12;
    const Options o = s.options("spp_param");
    o.hint("engine");
    const int64_t height = o.extent("pyramid_height");
    if (height > kMostLevels) {
      o.refuse("pyramid_height", cat("pyramid_height is ", height),
               cat("set it between 1 and ", kMostLevels));
    }
    if (o.text("pool") == "STOCHASTIC")
      o.refuse("pool", "stochastic pooling is not supported", "use MAX or AVE");
    levels_ = static_cast<int>(height);
    is_max_ = o.text("pool") == "MAX";
    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    if (x.shape().count(2) > (1 << 24)) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("SPP takes up to 2^24 pixels, and the bottom is ", x.shape()),
                   .help = "put a Pooling layer before it"});
    }
    const Shape rows = {x.dim(0), Shape{x.dim(1), bins_before(levels_)}.count()};
    s.top(0, levels_ == 1 ? rows + Shape{1, 1} : rows).seen_as(rows).any_type();
    const Shape winners = {x.dim(0), bins_before(levels_), x.dim(1)};
    s.backward_reads(is_max_ ? std::vector<Slot>{s.scratch(winners)} : std::vector<Slot>{});
  }

  void forward(Run& r) const override {
    with_lanes(r.bottom(0).dim(1),
               [&]<int N>() { is_max_ ? pool<N, true>(r) : pool<N, false>(r); });
  }

  template <int N, bool Max>
  void pool(Run& r) const {
    const Tensor x = r.bottom(0);
    PoolLevel<N, Max> kernel{.x = x.as_stored({x.dim(0), -1, x.dim(1)}), .y = r.top(0)};
    if (Max) kernel.winners = r.scratch(0);
    for (; kernel.level < levels_; ++kernel.level) {
      kernel.v = bins_along(x.dim(2), kernel.level);
      kernel.h = bins_along(x.dim(3), kernel.level);
      r.reduce(x.shape().count(0, 2) / N << 2 * kernel.level, kernel.v.kernel, kernel,
               Adjacent::outputs);
    }
  }

  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    const Shape stored = {dx.dim(0), dx.dim(2), dx.dim(3), dx.dim(1)};
    with_lanes(stored[3], [&]<int N>() {
      GatherLevels<N> gather{
          .dy = r.top_diff(0), .dx = dx.as_stored(stored), .levels = levels_, .is_max = is_max_};
      if (is_max_) gather.winners = r.scratch(0);
      r.for_each(stored.with(3, stored[3] / N), gather);
    });
  }

  void to_onnx(OnnxWriter& w) const override {
    OnnxWriter::Names levels;
    for (int level = 0; level < levels_; ++level) {
      const Axis v = bins_along(w.in()[2], level);
      const Axis h = bins_along(w.in()[3], level);
      if (v.pad >= v.kernel || h.pad >= h.kernel) {
        w.refuse("a pyramid with bins of padding alone has no ONNX form",
                 "export at another input size with --shape");
      }
      levels.push_back(w.op("Flatten", Pooler(is_max_, v, h).to_onnx(w, 1)));
    }
    w.top(0, w.shaped_as_top(w.op("Concat", levels, {{"axis", 1}})));
  }

  int levels_ = 1;
  bool is_max_ = true;
};
MINI_REGISTER_LAYER("SPP", Pyramid)
    .doc(
        "Spatial pyramid pooling. Level l cuts each image into 2^l by 2^l bins and pools them, "
        "so that images of any size give rows of one length.")
    .example("spp_param { pyramid_height: 3 }", {{2, 2, 5, 7}})
    .example("spp_param { pyramid_height: 2 }", {{1, 8, 3, 4}})
    .example("spp_param { pyramid_height: 2 pool: AVE }", {{1, 3, 5, 4}});

}  // namespace
}  // namespace mini
