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
  const int kernel = (in + bins - 1) / bins;
  return {in, bins, kernel, kernel, (kernel * bins - in + 1) / 2};
}

MINI_KERNEL int64_t bins_before(int level) { return ((int64_t{1} << 2 * level) - 1) / 3; }

MINI_KERNEL int64_t place_of(int level, int64_t channels, int64_t c, int row, int column) {
  return channels * bins_before(level) + (((c << level) + row) << level) + column;
}

// A winner is kept as its position in the image. A bin that holds only padding gives 0.
struct PoolLevel {
  View<const float, 4> x;
  View<float, 2> y, winners;
  int level;
  bool is_max;

  MINI_KERNEL void operator()(int64_t n, int64_t bin_row, int64_t bin_column, int64_t c) const {
    const Axis v = bins_along(x.dim(2), level);
    const Axis h = bins_along(x.dim(3), level);
    const auto oy = static_cast<int>(bin_row);
    const auto ox = static_cast<int>(bin_column);
    const Range rows = v.inputs(oy);
    const Range columns = h.inputs(ox);
    float sum = 0;
    float best = 0;
    int winner = -1;
    for (int iy = rows.first; iy < rows.end; ++iy) {
      for (int ix = columns.first; ix < columns.end; ++ix) {
        const float value = x(n, c, iy, ix);
        sum += value;
        if (winner < 0 || value > best || is_nan(value)) {
          best = value;
          winner = iy * h.in + ix;
        }
      }
    }
    const int64_t place = place_of(level, x.dim(1), c, oy, ox);
    y(n, place) = is_max ? best : sum / static_cast<float>(v.counted(oy) * h.counted(ox));
    if (is_max) winners(n, place) = static_cast<float>(winner);
  }
};

struct GatherLevels {
  View<const float, 2> dy, winners;
  View<float, 4> dx;
  int levels;
  bool is_max;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t c) const {
    const auto here = static_cast<float>(row * dx.dim(3) + column);
    float sum = 0;
    for (int level = 0; level < levels; ++level) {
      const Axis v = bins_along(dx.dim(2), level);
      const Axis h = bins_along(dx.dim(3), level);
      const int oy = (static_cast<int>(row) + v.pad) / v.kernel;
      const int ox = (static_cast<int>(column) + h.pad) / h.kernel;
      const int64_t place = place_of(level, dx.dim(1), c, oy, ox);
      if (!is_max) sum += dy(n, place) / static_cast<float>(v.counted(oy) * h.counted(ox));
      if (is_max && winners(n, place) == here) sum += dy(n, place);
    }
    dx(n, c, row, column) = sum;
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
    const Port x = s.bottom(0).rank(4).channels_last();
    if (x.shape().count(2) > (1 << 24)) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("SPP takes up to 2^24 pixels, and the bottom is ", x.shape()),
                   .help = "put a Pooling layer before it"});
    }
    const Shape rows = {x.dim(0), Shape{x.dim(1), bins_before(levels_)}.count()};
    s.top(0, levels_ == 1 ? rows + Shape{1, 1} : rows).seen_as(rows);
    s.backward_reads(is_max_ ? std::vector<Slot>{s.scratch(rows)} : std::vector<Slot>{});
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    PoolLevel pool{.x = x, .y = r.top(0), .is_max = is_max_};
    if (is_max_) pool.winners = r.scratch(0);
    for (pool.level = 0; pool.level < levels_; ++pool.level)
      r.for_each({x.dim(0), 1 << pool.level, 1 << pool.level, x.dim(1)}, pool);
  }

  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    GatherLevels gather{.dy = r.top_diff(0), .dx = dx, .levels = levels_, .is_max = is_max_};
    if (is_max_) gather.winners = r.scratch(0);
    r.for_each({dx.dim(0), dx.dim(2), dx.dim(3), dx.dim(1)}, gather);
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
    .example("spp_param { pyramid_height: 2 pool: AVE }", {{1, 3, 5, 4}});

}  // namespace
}  // namespace mini
