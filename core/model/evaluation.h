// Running a net over many batches, and averaging what comes out.
#pragma once

#include "core/engine/batch_runner.h"

namespace mini {

// How much one test reads.
struct TestSize {
  int64_t batches = 0;
  std::optional<int64_t> records;  // of a whole set, whose last batch may be short

  // Null unless the net reads datasets, all of one size and in batches of one size.
  static std::optional<TestSize> whole_set(const Net& net);

  // A line for each dataset that a test of this size does not read exactly once.
  std::vector<std::string> shortfalls(const Net& net) const;
};

// The mean of each output over the job's batches from `first` on, weighted by their records. Every
// rank must call it, and runs its share. If `after_batch` says false on any, there is no result.
std::optional<std::vector<Array>> mean_outputs(BatchRunner& runner, const Net& net, int64_t first,
                                               const TestSize& size,
                                               const std::function<bool()>& after_batch);

}  // namespace mini
