// Max pooling in f32, tuned for a CPU. The windows and the shapes bound every access, so these take
// pointers. Their plain twins, which bf16 runs, are in pooling.cpp.
#include "layers/vision/pooling.h"

namespace mini {

void Pooler::find_winners(const Tensor& x, float* y, uint8_t* winner) const {
  constexpr int kLanes = kLeastTunedChannels;
  const Axis v = v_;
  const Axis h = h_;
  const int64_t channels = x.dim(3);
  const int64_t lines = x.dim(0) * v.out;
  const float* all = x.data<float>();
#pragma omp parallel for if (lines * h.out * channels > cpu::kSerialWork)
  for (int64_t line = 0; line < lines; ++line) {
    const auto oy = static_cast<int>(line % v.out);
    const Range rows = v.inputs(oy);
    const float* image = all + line / v.out * v.in * h.in * channels;
    for (int ox = 0; ox < h.out; ++ox) {
      const Range columns = h.inputs(ox);
      const bool real = rows.first < rows.end && columns.first < columns.end;
      const int corner = -v.start(oy) * h.kernel - h.start(ox);
      for (int64_t next = 0; next < channels; next += kLanes) {
        const int64_t c = std::min(next, channels - kLanes);  // the last lanes overlap
        std::array<float, kLanes> best;
        std::array<int, kLanes> place;
        best.fill(real ? -INFINITY : 0);
        place.fill(corner + rows.first * h.kernel + columns.first);
        for (int iy = rows.first; iy < rows.end; ++iy) {
          for (int ix = columns.first; ix < columns.end; ++ix) {
            const float* pixel = image + (int64_t{iy} * h.in + ix) * channels + c;
            const int here = corner + iy * h.kernel + ix;
#pragma omp simd
            for (int k = 0; k < kLanes; ++k) {
              const float rival = pixel[k];
              const float held = best[k];
              const int held_place = place[k];
              const bool wins = (rival > held) | (rival != rival);  // NaN wins
              best[k] = wins ? rival : held;
              place[k] = wins ? here : held_place;
            }
          }
        }
        const int64_t at = (line * h.out + ox) * channels + c;
        std::copy(best.begin(), best.end(), y + at);
        std::copy(place.begin(), place.end(), winner + at);
      }
    }
  }
}

// One thread can own an image, and so needs no atomics to scatter.
void Pooler::scatter_to_winners(const float* dy, const uint8_t* winner, const Tensor& dx) const {
  const Axis v = v_;
  const Axis h = h_;
  const int64_t images = dx.dim(0);
  const int64_t channels = dx.dim(3);
  const int64_t area = dx.shape().count(1);
  auto* all = dx.data<float>();
  std::array<int64_t, 256> offsets{};
  for (int place = 0; place < v.kernel * h.kernel; ++place)
    offsets[place] = (int64_t{place / h.kernel} * h.in + place % h.kernel) * channels;
#pragma omp parallel for if (images * area > cpu::kSerialWork)
  for (int64_t n = 0; n < images; ++n) {
    float* image = all + n * area;
    std::fill_n(image, area, 0.0F);
    for (int oy = 0; oy < v.out && v.start(oy) < v.in; ++oy) {
      for (int ox = 0; ox < h.out && h.start(ox) < h.in; ++ox) {
        const int64_t from = ((n * v.out + oy) * h.out + ox) * channels;
        const int64_t corner = (int64_t{v.start(oy)} * h.in + h.start(ox)) * channels;
        for (int64_t c = 0; c < channels; ++c)
          image[corner + offsets[winner[from + c]] + c] += dy[from + c];
      }
    }
  }
}

}  // namespace mini
