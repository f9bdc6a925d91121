#include "cuda/formula_blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/formula/formula.h"

namespace mini::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostShared = 46 << 10;

// The widest that every access is aligned to. Eight take 16 bytes, or 32 in f32.
int lanes_of(const Kernel& kernel, const std::vector<Instruction>& code) {
  int64_t lanes = std::gcd(kernel.channels, int64_t{8});
  bool narrow = false;
  for (const Instruction& i : code) {
    if (!i.is_access() || !i.by_channel) continue;
    lanes = std::gcd(lanes, std::gcd(i.first, std::gcd(i.row_stride, i.group_stride)));
    narrow |= i.type != Type::f32;
  }
  return static_cast<int>(std::min<int64_t>(lanes, narrow ? 8 : 4));
}

// How many turns put so many bytes of a thread's on their way.
int in_flight(const std::vector<Instruction>& code, int lanes, int bytes = 128) {
  int words = 0;
  for (const Instruction& i : code) {
    if (i.verb == Verb::input && i.by_row && i.own_sum < 0)
      words += i.bits || !i.by_channel ? 1 : std::max(lanes * size_of(i.type) / 4, 1);
  }
  return std::clamp<int>(bytes / 4 / std::max(words, 1), 1, 8);
}

int sums_bytes(const Kernel& kernel, int lanes) {
  int size = kernel.find(Verb::row_sum) != nullptr ? 4 : 0;
  for (const Instruction& i : kernel.code)
    size = std::max(size, !is_partial(i.verb) ? 0 : i.wide ? 8 : 4);
  return kThreads * lanes * size;
}

Blocks over_rows(const Kernel& kernel) {
  Blocks b{.lanes = lanes_of(kernel, kernel.code), .groups = kernel.groups};
  const int64_t packs = kernel.channels / b.lanes;
  const bool sums = kernel.has(is_partial);
  const int64_t widest = std::max<int64_t>((sums ? 128 : 256) / b.lanes, kThreads / kernel.rows);
  b.tiles = ceil_div(packs, std::min<int64_t>(widest, kThreads));
  b.across = static_cast<int>(ceil_div(packs, b.tiles));
  b.down = kThreads / b.across;
  b.in_flight = kernel.rows == 1 ? 1 : std::min(in_flight(kernel.code, b.lanes), sums ? 8 : 4);
  b.parts = ceil_div(kernel.rows, int64_t{b.down} * b.in_flight);
  if (!sums && b.parts * b.tiles * b.groups > 4096) b.parts = ceil_div(b.parts, 2);
  b.shared_bytes = sums_bytes(kernel, b.lanes);
  return b;
}

// A row takes whole warps, or a part of one that shuffles can halve.
Blocks over_whole_rows(const Kernel& kernel) {
  Blocks b{.loop = Blocks::Loop::whole_rows,
           .lanes = lanes_of(kernel, kernel.code),
           .groups = kernel.groups};
  const auto packs = static_cast<unsigned>(kernel.channels / b.lanes);
  b.across = static_cast<int>(packs <= 32 ? std::bit_ceil(packs) : round_up(packs, 32));
  b.down = std::max(kThreads / b.across, 1);
  b.threads = b.across * b.down;
  b.resident = std::max(3 * kThreads / b.threads, 1);  // some load while others wait at a barrier
  b.in_flight = std::min(in_flight(kernel.code, b.lanes), 2);
  b.parts = ceil_div(kernel.rows, int64_t{b.down} * b.in_flight);
  b.shared_bytes = sums_bytes(kernel, b.lanes) * static_cast<int>(ceil_div(b.threads, kThreads));
  return b;
}

Blocks over_channels(const Kernel& kernel) {
  Blocks b{.loop = Blocks::Loop::channels, .lanes = lanes_of(kernel, kernel.code)};
  const int64_t lines = kernel.groups * kernel.rows;
  b.in_flight = std::min(in_flight(kernel.code, b.lanes, 256), 4);  // since each row ends in a sum
  const int64_t packs = kernel.channels / b.lanes;
  b.across = static_cast<int>(
      std::min<int64_t>(ceil_div(packs, lines * packs > (1 << 18) ? b.in_flight : 1), kThreads));
  b.down = kThreads / b.across;
  b.tiles = ceil_div(lines, b.down);
  b.shared_bytes = sums_bytes(kernel, 1);
  return b;
}

Blocks over_parts(const Kernel& kernel, int64_t partials) {
  Blocks b{.loop = Blocks::Loop::parts};
  int totals = 0;
  for (const Instruction& i : kernel.code)
    totals += is_total(i.verb) ? static_cast<int>(i.arguments.size()) : 0;
  const int64_t count = count_of(kernel.domain);
  b.down = partials <= 8 ? 1 : count <= 512 ? 64 : count <= 4096 ? 32 : 8;
  b.across = kThreads / b.down;
  b.tiles = ceil_div(count, b.across);
  b.shared_bytes = kThreads * totals * 8;
  return b;
}

// Each tiling is a kernel to compile, so large images of all sizes share a few.
int usual_size(int size) { return size <= 64 ? size : size % 14 == 0 ? 112 : 128; }

// Chooses the tile that takes the fewest instructions, by a rough count.
class Tiler {
 public:
  explicit Tiler(const Kernel& kernel) : kernel_(kernel), window_(*kernel.window) {
    const int held = window_.taps() * ((kernel.find(Verb::weigh) != nullptr ? 1 : 0) +
                                       (kernel.find(Verb::tap_sums) != nullptr ? 1 : 0));
    // Many taps are bound by arithmetic, which small blocks overlap better with their loads.
    const bool has_many_taps = held > 0 && window_.taps() >= 25;
    threads_ = held == 0 || has_many_taps ? kThreads / 2 : kThreads;
    sweeps_ = held == 0 ? 2.5 : static_cast<double>(held) / window_.taps();
    const int most = held == 0 ? 8
                               : static_cast<int>(std::bit_floor(
                                     static_cast<unsigned>(std::clamp<int>(50 / held, 1, 4))));
    Blocks b{.loop = Blocks::Loop::windows,
             .lanes = std::min(lanes_of(kernel, kernel.code), most),
             .resident = has_many_taps ? 4 : 2,
             .staged_lanes = lanes_of(kernel, kernel.staged)};
    const auto is_fixed = [](const Instruction& i) { return !i.by_row && i.by_channel; };
    if (8 * std::ranges::count_if(kernel.staged, is_fixed) + held * b.lanes > 72)
      b.staged_lanes = std::min(b.staged_lanes, 4);
    b.in_flight = std::min<int>(in_flight(kernel.staged, b.staged_lanes),
                                b.staged_lanes == 8 || held == 0 ? 8 : 5);
    const int lowest = window_.transposed ? window_.v.stride : 1;

    for (const int channels : {8, 16, 24, 32, 48, 64, 96, 128}) {
      b.across = channels / b.lanes;
      b.tiles = ceil_div(kernel.channels, channels);
      for (const int height : {1, 4, 6, 7, 8, 14, 16, 28}) {
        for (const int width : {1, 4, 6, 7, 8, 14, 16, 28}) {
          for (const int patch : {1, 2, 3, 4, 7}) {
            b.tile_height = height;
            b.tile_width = width;
            b.patch_width = patch;
            for (int rows = 1; rows <= (has_many_taps ? 2 : 1); ++rows) {
              b.patch_height = rows * lowest;
              consider(b);
            }
          }
        }
      }
    }
  }

  Blocks best;

 private:
  int extent(const Sliding::Axis& a, int count) const {
    return window_.transposed
               ? (count - 1 + a.pad) / a.stride + (a.kernel - 1 - a.pad) / a.stride + 1
               : (count - 1) * a.stride + a.kernel;
  }

  static double instructions(const std::vector<Instruction>& code, int lanes) {
    double count = 0;
    for (const Instruction& i : code)
      count += !i.by_row ? 0 : i.is_access() ? 1 + 4.0 / lanes : i.verb == Verb::sigmoid ? 6 : 1;
    return count;
  }

  void consider(Blocks b) {
    const int outputs = b.patch_height * b.patch_width;
    const int most_results = kernel_.find(Verb::winner) != nullptr ? 16 : 32;
    const int channels = b.across * b.lanes;
    const int pixels = extent(window_.v, b.tile_height) * extent(window_.h, b.tile_width);
    b.shared_bytes =
        pixels * channels * size_of(window_.type) * static_cast<int>(kernel_.tiles.size());
    if (b.tile_height % b.patch_height != 0 || b.tile_width % b.patch_width != 0 ||
        (window_.transposed && b.patch_width % window_.h.stride != 0) ||
        (outputs * b.lanes > most_results && b.patch_width > window_.h.stride) ||
        b.shared_bytes > kMostShared)
      return;

    const int patches = b.tile_height * b.tile_width / outputs;
    const int64_t rounds = ceil_div(patches, std::max<int>(threads_ / b.across, 1));
    b.down = static_cast<int>(ceil_div(patches, rounds));
    b.threads =
        static_cast<int>(round_up(std::max(b.across * b.down, channels / b.staged_lanes), 32));
    b.shared_bytes = std::max(b.shared_bytes, sums_bytes(kernel_, b.lanes));

    const double taps = static_cast<double>(window_.taps()) /
                        (window_.transposed ? window_.v.stride * window_.h.stride : 1);
    const double patch =
        b.lanes * (outputs * (taps * sweeps_ + instructions(kernel_.code, b.lanes)) +
                   extent(window_.v, b.patch_height) * extent(window_.h, b.patch_width) *
                       (1 + 1.0 / b.lanes) * std::min(sweeps_, 2.0));
    const double pixel = b.staged_lanes * (instructions(kernel_.staged, b.staged_lanes) + 1) + 15;
    const int64_t staged = ceil_div(pixels, b.threads / (channels / b.staged_lanes));

    // A tile also waits for memory, which few threads hide badly. Short runs waste its bandwidth.
    constexpr double kWait = 200;
    const double tile = b.threads * (static_cast<double>(rounds) * (patch + 20) +
                                     static_cast<double>(staged) * pixel) +
                        kThreads * kWait;
    const int run = channels * size_of(window_.type);
    const double scattered = b.tiles == 1 || run >= 128 ? 1
                             : run % 64 == 0            ? 1.1
                             : run >= 64                ? 1.15
                             : run == 32                ? 1.5
                                                        : 2;
    const double cost =
        tile * scattered *
        static_cast<double>(b.tiles * ceil_div(usual_size(window_.v.to), b.tile_height) *
                            ceil_div(usual_size(window_.h.to), b.tile_width));
    if (cost >= least_) return;
    least_ = cost;
    b.parts = kernel_.groups * ceil_div(window_.v.to, b.tile_height) *
              ceil_div(window_.h.to, b.tile_width);
    best = b;
  }

  const Kernel& kernel_;
  const Sliding& window_;
  double sweeps_;  // instructions for each tap
  int threads_;    // at most
  double least_ = INFINITY;
};

}  // namespace

Blocks Blocks::of(const Kernel& kernel, int64_t partials) {
  if (kernel.window) return Tiler(kernel).best;
  if (kernel.has(is_total)) return over_parts(kernel, partials);
  if (kernel.last_round > 0) return over_whole_rows(kernel);
  return kernel.find(Verb::row_sum) != nullptr ? over_channels(kernel) : over_rows(kernel);
}

}  // namespace mini::cuda
