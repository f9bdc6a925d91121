// A whole run, with its log, tests and snapshots.
#pragma once

#include "core/train/solver.h"

namespace mini {

// Each outranks those before it. A stop saves too.
enum class Request : uint8_t { none, snapshot, stop };

struct TrainingOptions {
  // Asked before each iteration and between a test's batches.
  std::function<Request()> poll = [] { return Request::none; };
  int64_t max_skips = 0;  // iterations with bad data that may be passed over
  bool progress_line = false;
  bool metrics = false;
  std::optional<int64_t> stop_at;  // saves and stops before this iteration, as a fault there would

  // For a program. The first comes once an iteration is enqueued, which may not be done yet.
  std::function<void()> after_step;
  std::function<void(int number, const TestResult&)> after_test;
};

// When a fault stops it, the state from before the bad batch has been saved.
void run_training(Solver& solver, const TrainingOptions& options = {});

}  // namespace mini
