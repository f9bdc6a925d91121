// A convolution as products over tiles of output pixels. Each thread unfolds one tile's patches
// into a buffer that stays in its cache. In channels-last a row of a patch is one run of memory.
#include <algorithm>
#include <cstring>

#include "core/device/cpu/dense.h"

namespace mini::cpu {
namespace {

class Convolver {
 public:
  explicit Convolver(const Convolution& c)
      : s_(c.shape),
        in_depth_(s_.in_channels / s_.groups),
        out_depth_(s_.out_channels / s_.groups),
        patch_(ConvShape::volume(s_.kernel) * in_depth_),
        pixels_(s_.batch * ConvShape::volume(s_.out)),
        tile_(std::clamp<int64_t>((96 << 10) / patch_ / 16 * 16, 96, 512)),
        pointwise_(patch_ == in_depth_ && s_.in == s_.out && s_.pad == ConvShape::Axes{}),
        x_{c.x.data<float>(), s_.batch * ConvShape::volume(s_.in), s_.in_channels, s_.in_channels},
        w_{c.w.data<float>(), s_.out_channels, patch_, patch_},
        y_{c.y.data<float>(), pixels_, s_.out_channels, s_.out_channels} {}

  void forward(const float* bias, bool relu) const {
    for_tiles([&](int64_t first, int64_t count, int64_t group) {
      const Matrix out = outputs(first, count, group);
      gemm(out, unfold(first, count, group), false, weights(w_, group), true);
      finish_rows(out, bias != nullptr ? bias + group * out_depth_ : nullptr, relu);
    });
  }

  // Each task owns a band of input rows, and recomputes the output rows that straddle two bands.
  void data_gradient() const {
    if (pointwise_) {
      for_tiles([&](int64_t first, int64_t count, int64_t group) {
        gemm(unfold(first, count, group), outputs(first, count, group), false, weights(w_, group),
             false);
      });
      return;
    }
    const int64_t reach = s_.dilation[1] * (s_.kernel[1] - 1);
    const int64_t wanted =
        std::min(ceil_div(16, s_.batch * s_.groups), s_.in[1] / (8 * (reach + 1)));
    const int64_t bands = s_.in[0] == 1 && s_.out[0] == 1 ? std::max<int64_t>(wanted, 1) : 1;
    const int64_t in_pixels = ConvShape::volume(s_.in);
    const int64_t out_pixels = ConvShape::volume(s_.out);
    // Small images go several to a task, so that the products have enough rows.
    const int64_t together =
        bands > 1 ? 1
                  : std::clamp<int64_t>(std::min(tile_ / out_pixels, s_.batch / 2), 1, s_.batch);
    const int64_t tasks = ceil_div(s_.batch, together) * s_.groups * bands;
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
    for (int64_t task = 0; task < tasks; ++task) {
      const int64_t band = task % bands;
      const int64_t group = task / bands % s_.groups;
      const int64_t image = task / bands / s_.groups * together;
      const int64_t images = std::min(together, s_.batch - image);
      Span in{image * in_pixels, (image + images) * in_pixels};
      Span out{image * out_pixels, (image + images) * out_pixels};
      if (bands > 1) {
        const int64_t top = s_.in[1] * band / bands;
        const int64_t bottom = s_.in[1] * (band + 1) / bands;
        const int64_t first_row =
            ceil_div(std::max<int64_t>(top + s_.pad[1] - reach, 0), s_.stride[1]);
        const int64_t end_row = std::min(s_.out[1], (bottom - 1 + s_.pad[1]) / s_.stride[1] + 1);
        in = {in.first + top * s_.in[2], in.first + bottom * s_.in[2]};
        out = {out.first + first_row * s_.out[2], out.first + end_row * s_.out[2]};
      }
      for (int64_t p = in.first; p < in.end; ++p) std::fill_n(input(p, group), in_depth_, 0.0F);
      for (int64_t first = out.first; first < out.end; first += tile_) {
        const Matrix patches = scratch(std::min(tile_, out.end - first));
        gemm(patches, outputs(first, patches.rows, group), false, weights(w_, group), false);
        fold(patches, first, group, in);
      }
    }
  }

  // Parts of the batch give partial sums, which are then added in order.
  void weight_gradient(Run& run) const {
    const int64_t count = w_.rows * w_.columns;
    const int64_t tiles = ceil_div(pixels_, tile_);
    const int64_t parts =
        std::clamp<int64_t>(std::min({ceil_div(16, s_.groups), tiles / 2, (16 << 20) / count}),
                            std::min<int64_t>(tiles, 2), tiles);
    float* partial = parts > 1 ? run.temporary({parts - 1, count}).data<float>() : nullptr;
#pragma omp parallel for schedule(dynamic) if (parts * s_.groups > 1)
    for (int64_t task = 0; task < parts * s_.groups; ++task) {
      const int64_t part = task % parts;
      const int64_t group = task / parts;
      const Matrix sums{part == 0 ? w_.data : partial + (part - 1) * count, w_.rows, patch_,
                        patch_};
      const Span span{pixels_ * part / parts, pixels_ * (part + 1) / parts};
      for (int64_t first = span.first; first < span.end; first += tile_) {
        const int64_t rows = std::min(tile_, span.end - first);
        gemm(weights(sums, group), outputs(first, rows, group), true, unfold(first, rows, group),
             false, first != span.first);
      }
    }
    constexpr int64_t kRun = 4096;
#pragma omp parallel for if (count * parts > 16 * kRun)
    for (int64_t first = 0; first < count; first += kRun) {
      for (int64_t part = 1; part < parts; ++part) {
        add(partial + (part - 1) * count + first, std::min(kRun, count - first), w_.data + first);
      }
    }
  }

 private:
  struct Span {
    int64_t first;
    int64_t end;
  };

  static void add(const float* __restrict from, int64_t count, float* __restrict to) {
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
  }

  template <class Body>
  void for_tiles(Body body) const {
    const int64_t size =
        ceil_div(pixels_, round_up(ceil_div(pixels_, tile_), pixels_ > 64 ? 2 : 1));
    const int64_t tasks = ceil_div(pixels_, size) * s_.groups;
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
    for (int64_t task = 0; task < tasks; ++task) {
      const int64_t first = task / s_.groups * size;
      body(first, std::min(size, pixels_ - first), task % s_.groups);
    }
  }

  float* input(int64_t pixel, int64_t group) const {
    return x_.data + pixel * x_.stride + group * in_depth_;
  }
  Matrix outputs(int64_t first, int64_t count, int64_t group) const {
    return y_.block(first, count, group * out_depth_, out_depth_);
  }
  Matrix weights(const Matrix& all, int64_t group) const {
    return all.block(group * out_depth_, out_depth_, 0, patch_);
  }

  Matrix scratch(int64_t rows) const {
    thread_local std::vector<float> buffer;
    if (std::ssize(buffer) < rows * patch_) buffer.resize(rows * patch_);
    return {buffer.data(), rows, patch_, patch_};
  }

  // Calls visit(place in the patches, input pixel or -1 for padding, number of pixels) for each
  // run.
  template <class Visit>
  void for_runs(const Matrix& patches, int64_t first, Visit visit) const {
    const bool rows_are_runs = s_.dilation[2] == 1 && s_.groups == 1;
    int64_t ox = first % s_.out[2];
    int64_t oy = first / s_.out[2] % s_.out[1];
    int64_t oz = first / s_.out[2] / s_.out[1] % s_.out[0];
    int64_t image = first / ConvShape::volume(s_.out);
    float* place = patches.data;
    for (int64_t row = 0; row < patches.rows; ++row) {
      const int64_t left = ox * s_.stride[2] - s_.pad[2];
      const bool whole = rows_are_runs && left >= 0 && left + s_.kernel[2] <= s_.in[2];
      for (int64_t kz = 0; kz < s_.kernel[0]; ++kz) {
        const int64_t z = oz * s_.stride[0] - s_.pad[0] + kz * s_.dilation[0];
        for (int64_t ky = 0; ky < s_.kernel[1]; ++ky, place += s_.kernel[2] * in_depth_) {
          const int64_t y = oy * s_.stride[1] - s_.pad[1] + ky * s_.dilation[1];
          const int64_t line = ((image * s_.in[0] + z) * s_.in[1] + y) * s_.in[2];
          const bool inside = z >= 0 && z < s_.in[0] && y >= 0 && y < s_.in[1];
          if (!inside || whole) {
            visit(place, inside ? line + left : -1, s_.kernel[2]);
            continue;
          }
          for (int64_t kx = 0; kx < s_.kernel[2]; ++kx) {
            const int64_t x = left + kx * s_.dilation[2];
            visit(place + kx * in_depth_, x >= 0 && x < s_.in[2] ? line + x : -1, 1);
          }
        }
      }
      if (++ox < s_.out[2]) continue;
      ox = 0;
      if (++oy < s_.out[1]) continue;
      oy = 0;
      if (++oz < s_.out[0]) continue;
      oz = 0;
      ++image;
    }
  }

  Matrix unfold(int64_t first, int64_t count, int64_t group) const {
    if (pointwise_) return x_.block(first, count, group * in_depth_, in_depth_);
    const Matrix patches = scratch(count);
    for_runs(patches, first, [&](float* place, int64_t pixel, int64_t pixels) {
      const size_t bytes = pixels * in_depth_ * sizeof(float);
      pixel < 0 ? std::memset(place, 0, bytes) : std::memcpy(place, input(pixel, group), bytes);
    });
    return patches;
  }

  void fold(const Matrix& patches, int64_t first, int64_t group, Span owned) const {
    for_runs(patches, first, [&](const float* place, int64_t pixel, int64_t pixels) {
      if (pixel >= owned.first && pixel < owned.end)
        add(place, pixels * in_depth_, input(pixel, group));
    });
  }

  const ConvShape s_;
  const int64_t in_depth_;  // channels in one group
  const int64_t out_depth_;
  const int64_t patch_;
  const int64_t pixels_;
  const int64_t tile_;
  const bool pointwise_;  // the input is its own unfolding
  const Matrix x_, w_, y_;
};

}  // namespace

void convolve(const Convolution& c, Run& run) {
  const Convolver convolver(c);
  switch (c.result) {
    case Convolution::Result::y:
      return convolver.forward(c.bias ? c.bias.data<float>() : nullptr, c.relu);
    case Convolution::Result::x: return convolver.data_gradient();
    case Convolution::Result::w: return convolver.weight_gradient(run);
  }
}

}  // namespace mini::cpu
