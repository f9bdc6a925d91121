// How a formula's kernel is cut into blocks and threads.
#pragma once

#include "core/formula/kernel.h"

namespace mini::cuda {

struct Blocks {
  enum class Loop : uint8_t { rows, whole_rows, channels, parts, windows };

  // `partials` is the most that a total has to add up.
  static Blocks of(const Kernel& kernel, int64_t partials);

  Loop loop = Loop::rows;
  int lanes = 1;      // channels of a thread
  int in_flight = 1;  // turns whose loads it starts together
  int threads = 256;
  int resident = 2;  // blocks that a multiprocessor must have the registers for
  int across = 1;    // threads side by side
  int down = 1;      // and one above the other
  int shared_bytes = 0;

  // The grid has `tiles` blocks for each part of each group.
  int64_t tiles = 1;
  int64_t groups = 1;
  int64_t parts = 1;  // if each takes one turn

  // With a window: a block's results, and a thread's.
  int staged_lanes = 1;
  int tile_height = 1, tile_width = 1;
  int patch_height = 1, patch_width = 1;
};

}  // namespace mini::cuda
