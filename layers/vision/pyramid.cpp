// SPP, spatial pyramid pooling: level l cuts each image into 2^l by 2^l bins and pools them. A row
// of the top holds one level after another, each as [channel, bin row, bin column].
//
// The edges of all levels' bins cut an image into cells. Only those pass over the pixels, once each
// way.
#include <set>

#include "layers/vision/large_windows.h"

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

// Where the cells start along one axis, and where the last ends.
std::vector<int32_t> edges_along(int64_t side, int levels) {
  std::set<int32_t> edges = {static_cast<int32_t>(side)};
  for (int level = 0; level < levels; ++level) {
    const Axis axis = bins_along(side, level);
    for (int bin = 0; bin < axis.out; ++bin) edges.insert(std::clamp(axis.start(bin), 0, axis.in));
  }
  return {edges.begin(), edges.end()};
}

struct Cells {
  int count, largest;
  const int32_t* starts;
  const int32_t* of_pixel;

  static Cells between(const std::vector<int32_t>& edges, Run& r) {
    std::vector<int32_t> owners;
    int count = 0;
    int largest = 0;
    for (; count + 1 < std::ssize(edges); ++count) {
      owners.resize(edges[count + 1], count);
      largest = std::max(largest, edges[count + 1] - edges[count]);
    }
    return {count, largest, r.context().table(edges), r.context().table(owners)};
  }

  MINI_KERNEL Range within(Range pixels) const {
    return pixels.first < pixels.end ? Range{of_pixel[pixels.first], of_pixel[pixels.end - 1] + 1}
                                     : Range{};
  }
};

template <int N, bool Max>
using Pooled = std::conditional_t<Max, Winners<N>, Pack<N>>;

// An output is a pack of channels of a cell, and a term is one of its rows. A winner is kept as its
// position in the image.
template <class T, int N, bool Max, class Size>
struct PoolCells {
  View<const T, 2, Size> x;       // a row for each pixel
  View<float, 1> values, places;  // by sample, cell and channel
  Cells v, h;
  int height, width;

  MINI_KERNEL Pooled<N, Max> operator()(int64_t output, int64_t term) const {
    const int64_t cell = quotient(output, x.dim(1) / N);
    const int64_t line = quotient(cell, h.count);
    const int64_t n = quotient(line, v.count);
    const int32_t* rows = v.starts + (line - n * v.count);
    const int32_t* columns = h.starts + (cell - line * h.count);
    const int iy = rows[0] + static_cast<int>(term);
    const int end = iy < rows[1] ? columns[1] : 0;
    Pooled<N, Max> total;
    for (int first = columns[0]; first < end; first += kRun<N>) {
      Pack<N> run[kRun<N>];
      MINI_UNROLL
      for (int j = 0; j < kRun<N>; ++j) {
        run[j] = x.template load_if<N>(first + j < end, (n * height + iy) * width + first + j,
                                       output * N - cell * x.dim(1));
      }
      MINI_UNROLL
      for (int j = 0; j < kRun<N>; ++j) {
        if constexpr (Max) {
          if (first + j < end)
            total = total +
                    Winners<N>{run[j], Pack<N>::all(static_cast<float>(iy * width + first + j))};
        } else {
          total = total + run[j];
        }
      }
    }
    return total;
  }

  MINI_KERNEL void finish(int64_t output, const Pack<N>& sum) const {
    values.store(sum, output * N);
  }
  MINI_KERNEL void finish(int64_t output, const Winners<N>& found) const {
    values.store(found.best, output * N);
    places.store(found.place, output * N);
  }
};

// An output is a bin of a pack of channels, and a term is one of its rows of cells. A bin that
// holds only padding gives 0.
template <int N, bool Max>
struct PoolLevel {
  View<const float, 3> values, places;
  View<Real, 2> y;
  View<float, 3> winners;  // sample, bin, channel
  Cells down, across;
  Axis v, h;
  int level;

  struct Output {
    int64_t n, c;
    int row, column;
  };

  MINI_KERNEL Output locate(int64_t output) const {
    const int64_t pack = output >> 2 * level;
    const int64_t n = quotient(pack, values.dim(2) / N);
    return {n, pack * N - n * values.dim(2), static_cast<int>(output >> level & (v.out - 1)),
            static_cast<int>(output & (h.out - 1))};
  }

  MINI_KERNEL Pooled<N, Max> operator()(int64_t output, int64_t term) const {
    const Output at = locate(output);
    const Range rows = down.within(v.inputs(at.row));
    const Range columns =
        rows.first + term < rows.end ? across.within(h.inputs(at.column)) : Range{};
    Pooled<N, Max> total;
    for (int column = columns.first; column < columns.end; ++column) {
      const int64_t cell = (rows.first + term) * across.count + column;
      if constexpr (Max) {
        total =
            total + Winners<N>{values.load<N>(at.n, cell, at.c), places.load<N>(at.n, cell, at.c)};
      } else {
        total = total + values.load<N>(at.n, cell, at.c);
      }
    }
    return total;
  }

  MINI_KERNEL void finish(int64_t output, const Pack<N>& sum) const {
    const Output at = locate(output);
    write(at, sum * (1 / static_cast<float>(v.counted(at.row) * h.counted(at.column))));
  }
  MINI_KERNEL void finish(int64_t output, const Winners<N>& found) const {
    const Output at = locate(output);
    write(at, found.place[0] < INFINITY ? found.best : Pack<N>{});
    winners.store(found.place, at.n, place_of(level, 1, 0, at.row, at.column), at.c);
  }
  MINI_KERNEL void write(const Output& at, const Pack<N>& pooled) const {
    MINI_UNROLL
    for (int k = 0; k < N; ++k)
      y(at.n, place_of(level, values.dim(2), at.c + k, at.row, at.column)) = pooled[k];
  }
};

// Of a cell's pixels, only its own winner can have won a bin.
template <class T, int N, class Size>
struct SpreadCells {
  View<const T, 2> dy;
  View<const float, 3> places, winners;
  View<T, 2, Size> dx;  // a row for each pixel
  Cells down, across;
  int height, width, levels;
  bool is_max;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const Range rows = {down.starts[row], down.starts[row + 1]};
    const Range columns = {across.starts[column], across.starts[column + 1]};
    const Pack<N> place = places.load_if<N>(is_max, n, row * across.count + column, pack * N);
    Pack<N> sum;
    for (int level = 0; level < levels; ++level) {
      const Axis v = bins_along(height, level);
      const Axis h = bins_along(width, level);
      const int oy = (rows.first + v.pad) / v.kernel;
      const int ox = (columns.first + h.pad) / h.kernel;
      const Pack<N> won = winners.load_if<N>(is_max, n, place_of(level, 1, 0, oy, ox), pack * N);
      const float share = is_max ? 1 : 1 / static_cast<float>(v.counted(oy) * h.counted(ox));
      MINI_UNROLL
      for (int k = 0; k < N; ++k) {
        sum[k] +=
            share * dy.template load_if<1>(won[k] == place[k], n,
                                           place_of(level, dx.dim(1), pack * N + k, oy, ox))[0];
      }
    }
    for (int iy = rows.first; iy < rows.end; ++iy) {
      for (int ix = columns.first; ix < columns.end; ++ix) {
        const auto here = static_cast<float>(is_max ? iy * width + ix : 0);
        Pack<N> gradient;
        MINI_UNROLL
        for (int k = 0; k < N; ++k) gradient[k] = place[k] == here ? sum[k] : 0;
        dx.store(gradient, (n * height + iy) * width + ix, pack * N);
      }
    }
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
    rows_ = edges_along(x.dim(2), levels_);
    columns_ = edges_along(x.dim(3), levels_);
    cells_ = {x.dim(0), (std::ssize(rows_) - 1) * (std::ssize(columns_) - 1), x.dim(1)};
    s.backward_reads(is_max_ ? std::vector<Slot>{s.scratch(winners), s.scratch(cells_)}
                             : std::vector<Slot>{});
  }

  void forward(Run& r) const override {
    with_lanes(r.bottom(0).dim(1),
               [&]<int N>() { is_max_ ? pool<N, true>(r) : pool<N, false>(r); });
  }

  template <int N, bool Max>
  void pool(Run& r) const {
    const Tensor x = r.bottom(0);
    const Tensor values = r.temporary(cells_);
    const Tensor places = Max ? r.scratch(1) : values;
    const Cells down = Cells::between(rows_, r);
    const Cells across = Cells::between(columns_, r);
    with_type(x.type(), [&]<class T>() {
      with_size(x.count(), [&]<class Size>() {
        r.reduce(values.count() / N, down.largest,
                 PoolCells<T, N, Max, Size>{pixel_rows(x), values.as_stored({-1}),
                                            places.as_stored({-1}), down, across, rows_.back(),
                                            columns_.back()},
                 Adjacent::outputs);
      });
    });
    PoolLevel<N, Max> kernel{values, places, r.top(0), Max ? r.scratch(0) : values, down, across};
    for (; kernel.level < levels_; ++kernel.level) {
      kernel.v = bins_along(x.dim(2), kernel.level);
      kernel.h = bins_along(x.dim(3), kernel.level);
      int most_rows = 1;
      for (int bin = 0; bin < kernel.v.out; ++bin) {
        const auto [first, end] = kernel.v.inputs(bin);
        most_rows = std::max<int>(most_rows, std::ranges::lower_bound(rows_, end) -
                                                 std::ranges::lower_bound(rows_, first));
      }
      r.reduce(x.shape().count(0, 2) / N << 2 * kernel.level, most_rows, kernel, Adjacent::outputs);
    }
  }

  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    with_type_and_lanes(dx.type(), dx.dim(1), [&]<class T, int N>() {
      with_size(dx.count(), [&]<class Size>() {
        SpreadCells<T, N, Size> spread{r.top_diff(0),
                                       {},
                                       {},
                                       pixel_rows(dx),
                                       Cells::between(rows_, r),
                                       Cells::between(columns_, r),
                                       rows_.back(),
                                       columns_.back(),
                                       levels_,
                                       is_max_};
        if (is_max_) spread.winners = r.scratch(0);
        if (is_max_) spread.places = r.scratch(1);
        r.for_each({dx.dim(0), spread.down.count, spread.across.count, dx.dim(1) / N}, spread);
      });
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
  std::vector<int32_t> rows_, columns_;  // the cells' edges
  Shape cells_;
};
MINI_REGISTER_LAYER("SPP", Pyramid)
    .doc(
        "Spatial pyramid pooling. Level l cuts each image into 2^l by 2^l bins and pools them, "
        "so that images of any size give rows of one length.")
    .example("spp_param { pyramid_height: 3 }", {{2, 2, 5, 7}})
    .example("spp_param { pyramid_height: 2 }", {{1, 8, 3, 11}})
    .example("spp_param { pyramid_height: 2 pool: AVE }", {{1, 3, 5, 4}});

}  // namespace
}  // namespace mini
