#include "core/device/cpu/band.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace mini::cpu {
namespace {

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float))));

const Lanes& lanes_at(const float* place) { return *reinterpret_cast<const Lanes*>(place); }
Lanes& lanes_at(float* place) { return *reinterpret_cast<Lanes*>(place); }

// Calls body<N>(c) for N vectors at a time, whose arithmetic can then overlap.
template <class Body>
MINI_KERNEL void in_blocks(int64_t channels, const Body& body) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) body.template operator()<4>(c);
  if (c + 3 * kLanes == channels) body.template operator()<3>(c);
  if (c + 2 * kLanes == channels) body.template operator()<2>(c);
  if (c + kLanes == channels) body.template operator()<1>(c);
}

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
  compared_row_ = -1;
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
template <Verb kVerb>
void Band::sweep(const Strip& strip, float* out) {
  const float* tile = tiles_[0].data();
  const float* second = kVerb == Verb::weigh ? weights_.data() : tiles_[1].data();
  float* winners = winners_.values.data();
  const int64_t pitch = pitch_;
  const int64_t width = strip.width;
  const auto middle = static_cast<float>(window_.middle_tap());
  for_pixels(strip, [&](int64_t row, std::span<const Tap> taps) {
    in_blocks(pitch, [&]<int N>(int64_t first) {
      Lanes result[N];
      Lanes winner[N];
      for (int j = 0; j < N; ++j) {
        result[j] = Lanes{} + (kVerb == Verb::largest ? -INFINITY : 0);
        winner[j] = Lanes{} + middle;
      }
      for (const Tap tap : taps) {
        const Lanes number = Lanes{} + static_cast<float>(tap.number);
        for (int64_t j = 0, c = first; j < N; ++j, c += kLanes) {
          const Lanes x = lanes_at(tile + tap.offset + c);
          if constexpr (kVerb == Verb::pool) result[j] += x;
          if constexpr (kVerb == Verb::weigh)
            result[j] += x * lanes_at(second + tap.number * pitch + c);
          if constexpr (kVerb == Verb::route)
            result[j] += lanes_at(second + tap.offset + c) == number ? x : Lanes{};
          if constexpr (kVerb == Verb::largest) {
            winner[j] = x > result[j] ? number : winner[j];
            result[j] = (x > result[j]) | (x != x) ? x : result[j];
          }
        }
      }
      for (int64_t j = 0, at = row * width + first; j < N; ++j, at += kLanes) {
        lanes_at(out + at) = result[j];
        if constexpr (kVerb == Verb::largest) lanes_at(winners + at) = winner[j];
      }
    });
  });
}

void Band::compute(const Instruction& i, const Strip& strip, float* out) {
  if (i.verb == Verb::pool) return sweep<Verb::pool>(strip, out);
  if (i.verb == Verb::weigh) return sweep<Verb::weigh>(strip, out);
  if (i.verb == Verb::route) return sweep<Verb::route>(strip, out);

  if (std::exchange(compared_row_, strip.row) != strip.row)
    sweep<Verb::largest>(strip, largest_.values.data());
  std::copy_n((i.verb == Verb::largest ? largest_ : winners_).values.data(), strip.count(), out);
}

// Lanes beyond the strip's width add up to sums that nobody reads.
void Band::add_taps(const Strip& strip, const float* factors, float* sums) {
  const float* tile = tiles_[0].data();
  const int64_t pitch = pitch_;
  std::copy_n(factors, strip.count(), factors_.values.data());
  for_pixels(strip, [&](int64_t row, std::span<const Tap> taps) {
    in_blocks(pitch, [&]<int N>(int64_t first) {
      Lanes factor[N];
      for (int j = 0; j < N; ++j)
        factor[j] = lanes_at(factors_.values.data() + row * strip.width + first + j * kLanes);
      for (const Tap tap : taps) {
        for (int64_t j = 0, c = first; j < N; ++j, c += kLanes)
          lanes_at(sums + tap.number * pitch + c) += lanes_at(tile + tap.offset + c) * factor[j];
      }
    });
  });
}

}  // namespace mini::cpu
