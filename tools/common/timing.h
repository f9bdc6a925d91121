// What mini_time measures.
#pragma once

#include "core/engine/batch_runner.h"

namespace mini {

struct StepTime {
  std::string title;
  std::string layer;
  Pass pass;
  double start;         // in milliseconds, within a run of the whole
  double milliseconds;  // on its own
  double flops;
  double bytes;  // of its arguments
};

// Gives Input layers random values, or 0 where a label or an index is due.
void fill_inputs(BatchRunner& runner);

// Milliseconds for one call of `step`: the median of five runs of `iterations`, after a warm-up.
double time_whole(BatchRunner& runner, const std::function<void()>& step, int64_t iterations);

// Each step on its own, repeated. The runner is of no further use afterwards.
std::vector<StepTime> time_steps(BatchRunner& runner);

}  // namespace mini
