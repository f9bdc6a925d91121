// Pooling over windows of any size, with kernels of its own.
#pragma once

#include "layers/vision/pooler.h"

namespace mini {

// The pixels of a row that a thread takes at once, in packs of N channels.
template <int N>
inline constexpr int kRun = N == 1 ? 8 : 4;

// The maxima of some pixels, and where they are. The first of equals wins, and so does a NaN.
template <int N>
struct Winners {
  Pack<N> best = Pack<N>::all(-INFINITY);
  Pack<N> place = Pack<N>::all(INFINITY);

  MINI_KERNEL friend Winners operator+(Winners a, const Winners& b) {
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      const float rival = b.best[k];
      const float held = a.best[k];
      const float rival_place = b.place[k];
      const float held_place = a.place[k];
      const bool wins =
          (rival > held) | (rival != rival) | ((rival == held) & (rival_place < held_place));
      a.best[k] = wins ? rival : held;
      a.place[k] = wins ? rival_place : held_place;
    }
    return a;
  }
};

// The forward and the backward of a Pooling layer. For the maximum, scratch 0 has the winners.
void pool_large_windows(Run& r, const Pooler& pooler);
void unpool_large_windows(Run& r, const Pooler& pooler);

}  // namespace mini
