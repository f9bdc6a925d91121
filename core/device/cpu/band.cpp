#include "core/device/cpu/band.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/tensor/pack.h"

namespace mini::cpu {
namespace {

using Lanes = Pack<kLanes>;

std::vector<std::vector<std::pair<int, int>>> taps_along(const Sliding::Axis& a, bool transposed) {
  std::vector<std::vector<std::pair<int, int>>> all(a.to);
  for (int to = 0; to < a.to; ++to) {
    for (int tap = 0; tap < a.kernel; ++tap) {
      const int reach = to + a.pad - tap;
      if (transposed && reach % a.stride != 0) continue;
      const int from = transposed ? reach / a.stride : to * a.stride - a.pad + tap;
      if (from >= 0 && from < a.from) all[to].emplace_back(from, tap);
    }
  }
  return all;
}

}  // namespace

Band::Band(const Kernel& kernel, const StepContext& context)
    : kernel_(kernel),
      context_(context),
      window_(kernel.window.value_or(Sliding{})),
      strips_(kernel.staged, context, kernel.tiles),
      rows_(taps_along(window_.v, window_.transposed)),
      columns_(taps_along(window_.h, window_.transposed)) {}

int64_t Band::height(const Sliding& window, int64_t width) {
  constexpr int64_t kFloats = 64 << 10;
  const int64_t staged = kFloats / (window.h.from * width);
  const int64_t rows = std::max<int64_t>(staged * window.v.to / window.v.from, 8);
  return ceil_div(window.v.to, ceil_div(window.v.to, rows));
}

void Band::stage(const Strip& pixels) {
  first_row_ = window_.v.from;
  int64_t end_row = 0;
  for (const auto& taps :
       std::span(rows_).subspan(pixels.row / window_.h.to, pixels.rows / window_.h.to)) {
    for (const auto& [from, tap] : taps) {
      first_row_ = std::min<int64_t>(first_row_, from);
      end_row = std::max<int64_t>(end_row, from + 1);
    }
  }

  pitch_ = round_up(pixels.width, kLanes);
  const int64_t first = first_row_ * window_.h.from;
  const int64_t end = std::max(end_row * window_.h.from, first);
  for (size_t k = 0; k < kernel_.tiles.size(); ++k)
    tiles_[k].resize(std::max<size_t>(tiles_[k].size(), (end - first) * pitch_));

  Strip strip = pixels;
  for (strip.row = first; strip.row < end; strip.row += strip.rows) {
    strip.rows = std::min(kStrip / strip.width, end - strip.row);
    strips_.run(strip, {});
    for (size_t k = 0; k < kernel_.tiles.size(); ++k) {
      float* to = tiles_[k].data() + (strip.row - first) * pitch_;
      const float* from = strips_.value(kernel_.tiles[k]);
      for (int64_t row = 0; row < strip.rows; ++row) {
        if (pitch_ == strip.width) {
          std::copy_n(from, strip.count(), to);
          break;
        }
        std::copy_n(from + row * strip.width, strip.width, to + row * pitch_);
      }
      round_to(window_.type, to, strip.rows * pitch_);
    }
  }

  const Instruction* weigh = kernel_.find(Verb::weigh);
  if (weigh == nullptr || std::exchange(weighed_channel_, pixels.channel) == pixels.channel) return;
  const int taps = window_.taps();
  const float* stored = context_.tensors[weigh->arguments[0]].data<float>() + pixels.channel * taps;
  weights_.assign(taps * pitch_, 0);
  for (int64_t i = 0; i < pixels.width * taps; ++i)
    weights_[i % taps * pitch_ + i / taps] = stored[i];
}

template <class Visit>
void Band::for_pixels(const Strip& strip, const Visit& visit) {
  int64_t y = strip.row / window_.h.to;
  int64_t x = strip.row % window_.h.to;
  taps_.resize(window_.taps());
  for (int64_t row = 0; row < strip.rows; ++row) {
    Tap* next = taps_.data();
    for (const auto& [v, v_tap] : rows_[y]) {
      for (const auto& [h, h_tap] : columns_[x])
        *next++ = {((v - first_row_) * window_.h.from + h) * pitch_,
                   v_tap * window_.h.kernel + h_tap};
    }
    visit(row, std::span<const Tap>(taps_.data(), next));
    if (++x < window_.h.to) continue;
    x = 0;
    ++y;
  }
}

// The last lanes of a pixel may spill into the next, which is written after it.
void Band::compute(const Instruction& i, const Strip& strip, float* out) {
  const float* tile = tiles_[0].data();
  const float* second = i.verb == Verb::weigh ? weights_.data() : tiles_[1].data();
  const int64_t pitch = pitch_;
  const auto sweep = [&](float start, const auto& step) {
    for_pixels(strip, [&](int64_t row, std::span<const Tap> taps) {
      for (int64_t c = 0; c < pitch; c += kLanes) {
        Lanes result = Lanes::all(start);
        Lanes best = Lanes::all(-INFINITY);
        for (const Tap tap : taps) {
          MINI_LANES
          for (int k = 0; k < kLanes; ++k)
            step(result[k], best[k], tile[tap.offset + c + k], tap, c + k);
        }
        store_pack(out + row * strip.width + c, result);
      }
    });
  };

  switch (i.verb) {
    case Verb::pool: return sweep(0, [](float& sum, float&, float x, Tap, int64_t) { sum += x; });
    case Verb::weigh:
      return sweep(0, [=](float& sum, float&, float x, Tap tap, int64_t c) {
        sum += x * second[tap.number * pitch + c];
      });
    case Verb::route:
      return sweep(0, [=](float& sum, float&, float x, Tap tap, int64_t c) {
        sum += second[tap.offset + c] == static_cast<float>(tap.number) ? x : 0;
      });
    case Verb::largest:
      return sweep(-INFINITY, [](float& most, float&, float x, Tap, int64_t) {
        const float held = most;
        most = (x > held) | (x != x) ? x : held;
      });
    default:
      return sweep(static_cast<float>(window_.middle_tap()),
                   [](float& winner, float& most, float x, Tap tap, int64_t) {
                     const float held = most;
                     const float held_tap = winner;
                     winner = x > held ? static_cast<float>(tap.number) : held_tap;
                     most = x > held ? x : held;
                   });
  }
}

void Band::add_taps(const Strip& strip, const float* factors, float* sums) {
  const float* tile = tiles_[0].data();
  const int64_t width = strip.width;
  for_pixels(strip, [&](int64_t row, std::span<const Tap> taps) {
    for (const Tap tap : taps) {
      float* to = sums + tap.number * pitch_;
      MINI_LANES
      for (int64_t c = 0; c < width; ++c) to[c] += tile[tap.offset + c] * factors[row * width + c];
    }
  });
}

}  // namespace mini::cpu
