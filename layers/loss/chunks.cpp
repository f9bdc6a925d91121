// The op that core/plan/chunking.h describes.
#include "core/plan/chunking.h"
#include "layers/dense/sum_rows.h"
#include "layers/loss/cross_entropy.h"

namespace mini {
namespace {

constexpr int kScores = 8;  // that a thread takes at once

// Rows are padded, and what lies beyond the classes must count for nothing.
MINI_KERNEL Pack<kScores> own_scores(const View<Real, 2>& scores, int64_t classes, int64_t row,
                                     int64_t pack) {
  Pack<kScores> x = scores.load<kScores>(row, pack * kScores);
  const int64_t left = classes - pack * kScores;
  if (left >= kScores) return x;
  for (int k = 0; k < kScores; ++k) x[k] = k < left ? x[k] : -INFINITY;
  return x;
}

// The rows of `scores` are the positions from `first` on.
struct ScoreChunk {
  View<Real, 2> scores;
  View<float, 2> kept;  // for each position: its Exponentials, and its Tally
  Targets targets;
  int64_t first;
  Shares shares;

  MINI_KERNEL Exponentials operator()(int64_t row, int64_t pack) const {
    const Pack<kScores> x = own_scores(scores, targets.axis.classes, row, pack);
    Exponentials some;
    for (int k = 0; k < kScores; ++k) some.max = greater(some.max, x[k]);
    for (int k = 0; k < kScores; ++k) some.sum += share_of(x[k] - some.max);
    return some;
  }
  MINI_KERNEL void finish(int64_t row, const Exponentials& all) const {
    const int label = targets.label(first + row);
    const float weight = label < 0 ? 0 : shares.weight(label);
    const float cost = label < 0 ? 0 : cost_of(scores(row, label), all);
    kept.store(Pack<4>{{all.max, all.sum, weight * cost, weight}}, first + row, 0);
  }
};

// Puts the gradient in place of the scores.
struct SlopeChunk {
  View<Real, 2> scores;
  View<const float, 2> kept;
  Targets targets;
  int64_t first;
  float factor;

  struct Row {
    float max, share, mass;
    int label;
  };

  MINI_KERNEL Row about(int64_t row) const {
    const Pack<4> all = kept.load<4>(first + row, 0);
    return {all[0], all[3] * factor / all[1], all[3] * factor, targets.label(first + row)};
  }

  MINI_KERNEL void write(int64_t row, int64_t pack, const Row& known) const {
    Pack<kScores> x = own_scores(scores, targets.axis.classes, row, pack);
    MINI_LANES
    for (int k = 0; k < kScores; ++k) x[k] = share_of(x[k] - known.max) * known.share;
    if (const int64_t own = known.label - pack * kScores; own >= 0 && own < kScores) {
      for (int k = 0; k < kScores; ++k) x[k] -= k == own ? known.mass : 0;
    }
    scores.store(known.mass == 0 ? Pack<kScores>{} : x, row, pack * kScores);
  }

  MINI_KERNEL void operator()(int64_t row, int64_t pack) const { write(row, pack, about(row)); }
};

#ifdef __CUDACC__
// A block does both for one row, so that the second finds the row in the cache.
constexpr int kRowThreads = 1024;

__global__ void __launch_bounds__(kRowThreads, 2)
    score_and_slope_rows(ScoreChunk score, SlopeChunk slope, int packs, uint64_t* miss_slot) {
  __shared__ float2 of_warps[cuda::kWarp];
  const auto of_warp = [](Exponentials all) {
    for (int apart = cuda::kWarp / 2; apart > 0; apart /= 2)
      all = all + Exponentials{__shfl_down_sync(~0U, all.max, apart),
                               __shfl_down_sync(~0U, all.sum, apart)};
    return all;
  };
  uint64_t miss = kNoFault;
  detail::report_to(score, &miss);
  detail::report_to(slope, &miss);
  const int t = threadIdx.x;
  Exponentials all;
#pragma unroll 2
  for (int pack = t; pack < packs; pack += kRowThreads) all = all + score(blockIdx.x, pack);
  all = of_warp(all);
  if (t % cuda::kWarp == 0) of_warps[t / cuda::kWarp] = {all.max, all.sum};
  __syncthreads();
  if (t < cuda::kWarp) all = of_warp({of_warps[t].x, of_warps[t].y});
  if (t == 0) score.finish(blockIdx.x, all);
  __syncthreads();
  const SlopeChunk::Row known = slope.about(blockIdx.x);
  for (int pack = packs - 1 - t; pack >= 0; pack -= kRowThreads)
    slope.write(blockIdx.x, pack, known);
  if (miss != kNoFault) atomic_min(miss_slot, miss);
}
#endif

void score_and_slope(Run& r, const Shape& packs, const ScoreChunk& score, const SlopeChunk& slope) {
#ifdef __CUDACC__
  if (r.on_gpu() && packs[1] >= kRowThreads) {
    score_and_slope_rows<<<packs[0], kRowThreads, 0, static_cast<cudaStream_t>(r.stream())>>>(
        score, slope, static_cast<int>(packs[1]), r.miss_slot());
    return r.context().device.check_launches();
  }
#endif
  r.reduce(packs[0], packs[1], score);
  r.for_each(packs, slope);
}

struct SumChunks {
  View<const float, 2> kept;
  View<float, 1> loss, divisor;
  Normalizer normalizer;
  float factor;

  MINI_KERNEL Tally operator()(int64_t /*output*/, int64_t position) const {
    return {kept(position, 2), kept(position, 3)};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Tally& tally) const {
    divisor(0) = normalizer(tally) * factor;
    loss(0) = static_cast<float>(tally.sum) / normalizer(tally);
  }
};

Tensor rows_of(const Tensor& matrix, int64_t first, int64_t count) {
  return {static_cast<std::byte*>(matrix.raw()) + first * matrix.dim(1) * size_of(matrix.type()),
          {{count, matrix.dim(1)}, matrix.type()},
          matrix.device(),
          matrix.reporter()};
}

// The sums take turns in two buffers, since the tuner may run a product several times.
void add_to_weights_gradient(Run& r, const Tensor& x, const Tensor& slopes, bool first,
                             int64_t chunks_left) {
  const bool outputs_first = r.context().constants<Chunking>().outputs_first;
  const std::array sums = {r.param_diff(0), r.scratch(2)};
  r.multiply({.c = sums[chunks_left % 2],
              .a = outputs_first ? slopes : x,
              .b = outputs_first ? x : slopes,
              .transpose_a = true,
              .addend = first ? Tensor() : sums[1 - chunks_left % 2]});
}

void loss_in_chunks(Run& r) {
  const auto& how = r.context().constants<Chunking>();
  const auto& loss = std::any_cast<const WholeLabels&>(how.loss);
  const int64_t rows = r.bottom(0).dim(0);
  const int64_t each = r.scratch(1).dim(0);
  const int64_t packs = r.scratch(1).dim(1) / kScores;
  const Tensor kept = r.temporary({rows, 4});
  const Targets targets = loss.targets.in(r, ClassAxis({rows, how.classes}, 1));
  Shares shares{.weighted = !loss.weights.empty()};
  if (shares.weighted) shares.weights = r.constant(loss.weights);

  // The largest slope becomes 2^14, so that fp16 keeps those of unlikely classes.
  const float heaviest = shares.weighted ? std::ranges::max(loss.weights) : 1;
  const float factor = 0x1p14F / (heaviest > 0 ? heaviest : 1);
  const bool for_x = r.count(Role::bottom_diff) > 0;
  const bool for_weights = r.count(Role::param_diff) > 0;
  const bool for_bias = r.count(Role::top) > 1;

  for (int64_t first = 0; first < rows; first += each) {
    const int64_t count = std::min(each, rows - first);
    const Tensor x = rows_of(r.bottom(0), first, count);
    const Tensor scores = rows_of(r.scratch(1), 0, count);
    r.multiply({.c = scores,
                .a = x,
                .b = r.param(0),
                .transpose_b = how.outputs_first,
                .bias = r.count(Role::param) > 1 ? r.param(1).reshaped({-1}) : Tensor()});
    const ScoreChunk score{scores, kept, targets, first, shares};
    for_x || for_weights || for_bias
        ? score_and_slope(r, {count, packs}, score, {scores, kept, targets, first, factor})
        : r.reduce(count, packs, score);
    if (for_x) {
      r.multiply({.c = rows_of(r.bottom_diff(0), first, count),
                  .a = scores,
                  .b = r.param(0),
                  .transpose_b = !how.outputs_first});
    }
    if (for_weights) add_to_weights_gradient(r, x, scores, first == 0, (rows - first - 1) / each);
    if (for_bias) sum_rows(r, scores, rows_of(r.top(1), first / each, 1).reshaped({-1}));
  }
  r.reduce(1, rows, SumChunks{kept, r.top(0), r.scratch(0), loss.normalizer, factor});
}

MINI_REGISTER_OP("loss_in_chunks", loss_in_chunks);

}  // namespace
}  // namespace mini
