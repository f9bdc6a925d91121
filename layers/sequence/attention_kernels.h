// The kernels of Attention.
#pragma once

#include <cfloat>

#include "core/base/exponential.h"
#include "layers/built_in.h"

namespace mini::attention {

constexpr int64_t kTile = 64;  // tokens
constexpr int kKeys = 8;       // that a thread takes at once
using Keys = Pack<kKeys>;

// Where the heads of q, k or v lie in a blob, and what happens to them on the way.
struct Heads {
  int64_t first;   // column
  int64_t count;   // of heads
  int64_t shared;  // heads in one matrix
  int64_t size;
  float scale = 1;
  bool rotates = false;
  bool cached = false;  // its matrices hold the earlier tokens too
};

// Between a blob [samples, tokens, width] and matrices [samples * groups, rows, size].
template <int N, bool ToMatrices>
struct MoveHeads {
  std::conditional_t<ToMatrices, View<const Real, 3>, View<Real, 3>> blob;
  View<Real, 3> matrices;
  View<const float, 1> frequencies;
  View<const float, 3> sums;  // of exponentials, by which each row is still to be divided
  bool divides;
  Heads heads;
  const PassState* state;

  MINI_KERNEL void operator()(int64_t sample, int64_t token, int64_t head, int64_t pack) const {
    const int64_t group = quotient(head, heads.shared);
    const int64_t matrix = sample * quotient(heads.count, heads.shared) + group;
    const int64_t row =
        (heads.cached ? state->past + token : token) * heads.shared + head - group * heads.shared;
    const int64_t column = heads.first + head * heads.size;
    const auto read = [&](int64_t d) {
      if constexpr (ToMatrices) {
        return blob.template load_if<N>(token < blob.dim(1), sample, token, column + d);
      } else {
        return matrices.template load<N>(matrix, row, d);
      }
    };
    const int64_t d = pack * N;
    Pack<N> x = read(d);
    if (heads.rotates) {
      const int64_t half = heads.size / 2;
      const Pack<N> partner = read(d < half ? d + half : d - half);
      const Pack<N> frequency = frequencies.template load<N>(d < half ? d : d - half);
      const float sign = (d < half) == ToMatrices ? -1 : 1;
      for (int k = 0; k < N; ++k) {
        const float angle = static_cast<float>(state->past + token) * frequency[k];
        x[k] = x[k] * cosf(angle) + sign * partner[k] * sinf(angle);
      }
    }
    if constexpr (ToMatrices) {
      matrices.store(x * heads.scale, matrix, row, d);
    } else {
      const float sum = divides ? sums(matrix, row, 1) : 1;
      blob.store(x * (sum == 0 ? 0 : heads.scale / sum), sample, token, column + d);
    }
  }
};

// Some rows of every matrix of queries, and which keys they see. Its own rows are numbered through.
struct Tile {
  View<const float, 2> mask;
  int64_t first, rows, all_rows;
  int64_t groups, shared, keys;
  bool masked, causal;
  float dropout;
  BatchRandom random;
  const PassState* state;

  struct Row {
    int64_t matrix, number;
  };

  MINI_KERNEL Row row(int64_t i) const {
    const int64_t matrix = quotient(i, rows);
    return {matrix, first + i - matrix * rows};
  }

  // 1 or 0.
  MINI_KERNEL Keys seen(Row at, int64_t key) const {
    const int64_t end = causal ? state->past + quotient(at.number, shared) + 1 : keys;
    const auto left = static_cast<int>(lesser<int64_t>(end - key, kKeys));
    Keys flags;
    MINI_LANES
    for (int k = 0; k < kKeys; ++k) flags[k] = k < left ? 1 : 0;
    for (int k = 0; masked && k < left; ++k) flags[k] = mask(quotient(at.matrix, groups), key + k);
    return flags;
  }

  MINI_KERNEL Keys exponentials(Keys scores, float max, Row at, int64_t key) const {
    const Keys flags = seen(at, key);
    MINI_LANES
    for (int k = 0; k < kKeys; ++k)
      scores[k] = flags[k] * exponential(flags[k] != 0 ? scores[k] - max : 0);
    return scores;
  }

  MINI_KERNEL Keys kept(Row at, int64_t key) const {
    Keys factors = Keys::all(1 / (1 - dropout));
    if (dropout == 0) return factors;
    const Random stream = random.stream().fork(at.matrix * all_rows + at.number);
    for (int k = 0; k < kKeys; ++k) factors[k] *= stream.uniform(key + k) < dropout ? 0 : 1;
    return factors;
  }
};

struct Maxima {
  Keys lanes = Keys::all(-FLT_MAX);

  MINI_KERNEL friend Maxima operator+(Maxima a, const Maxima& b) {
    MINI_LANES
    for (int k = 0; k < kKeys; ++k) a.lanes[k] = greater(a.lanes[k], b.lanes[k]);
    return a;
  }
};

struct FindMaxima {
  View<const float, 2> scores;
  View<float, 3> kept;
  Tile tile;

  MINI_KERNEL Maxima operator()(int64_t i, int64_t pack) const {
    const Keys flags = tile.seen(tile.row(i), pack * kKeys);
    Keys x = scores.load<kKeys>(i, pack * kKeys);
    MINI_LANES
    for (int k = 0; k < kKeys; ++k) x[k] = flags[k] != 0 ? x[k] : -FLT_MAX;
    return {x};
  }
  MINI_KERNEL void finish(int64_t i, const Maxima& total) const {
    float max = total.lanes[0];
    for (int k = 1; k < kKeys; ++k) max = greater(max, total.lanes[k]);
    kept(tile.row(i).matrix, tile.row(i).number, 0) = max;
  }
};

// Leaves the weights of the values in place of the scores, but for their sum.
struct Exponentiate {
  View<float, 2> scores;
  View<float, 3> kept;
  Tile tile;

  MINI_KERNEL Keys operator()(int64_t i, int64_t pack) const {
    const Tile::Row at = tile.row(i);
    const int64_t key = pack * kKeys;
    const Keys x =
        tile.exponentials(scores.load<kKeys>(i, key), kept(at.matrix, at.number, 0), at, key);
    scores.store(x * tile.kept(at, key), i, key);
    return x;
  }
  MINI_KERNEL void finish(int64_t i, const Keys& total) const {
    float sum = 0;
    for (int k = 0; k < kKeys; ++k) sum += total[k];
    kept(tile.row(i).matrix, tile.row(i).number, 1) = sum;
  }
};

template <int N>
struct DotRows {
  View<const float, 2> a, b;
  View<float, 1> dots;

  MINI_KERNEL Pack<N> operator()(int64_t row, int64_t pack) const {
    return a.load<N>(row, pack * N) * b.load<N>(row, pack * N);
  }
  MINI_KERNEL void finish(int64_t row, const Pack<N>& total) const {
    float sum = 0;
    for (int k = 0; k < N; ++k) sum += total[k];
    dots(row) = sum;
  }
};

// Turns the scores into the values' weights, and the gradients of those into the scores'.
struct BackThroughSoftmax {
  View<float, 2> scores, gradients;
  View<const float, 3> kept;
  View<const float, 2> dots;
  Tile tile;

  MINI_KERNEL void operator()(int64_t i, int64_t pack) const {
    const Tile::Row at = tile.row(i);
    const int64_t key = pack * kKeys;
    const Pack<2> row = kept.load<2>(at.matrix, at.number, 0);
    const Keys shares = tile.exponentials(scores.load<kKeys>(i, key), row[0], at, key) *
                        (row[1] == 0 ? 0 : 1 / row[1]);
    const Keys factors = tile.kept(at, key);
    scores.store(shares * factors, i, key);
    gradients.store(
        shares * (gradients.load<kKeys>(i, key) * factors + Keys::all(-dots(at.matrix, at.number))),
        i, key);
  }
};

// Adds each matrix to the first rows of a larger one.
struct AddRows {
  View<float, 2> sums;
  View<const float, 2> terms;

  MINI_KERNEL void operator()(int64_t matrix, int64_t pack) const {
    const int64_t at = pack * kKeys;
    sums.store(sums.load<kKeys>(matrix, at) + terms.load<kKeys>(matrix, at), matrix, at);
  }
};

struct MaskToBias {
  MINI_KERNEL float operator()(float seen) const { return seen != 0 ? 0 : -INFINITY; }
};

// A key for a library's own generator, and the count from which that starts.
struct DrawSeed {
  int64_t* words;
  BatchRandom random;

  MINI_KERNEL void operator()(int64_t i) const {
    words[i] = i == 0 ? static_cast<int64_t>(random.stream().bits(0) >> 1) : 0;
  }
};

}  // namespace mini::attention
