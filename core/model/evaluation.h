// Running a net over many batches, and averaging what comes out.
#pragma once

#include "core/model/scorecard.h"

namespace mini {

// How much one test reads.
struct TestSize {
  static constexpr int64_t kUntilTheEnd = INT32_MAX;  // of what a caller gives

  int64_t batches = 0;
  std::optional<int64_t> records;  // of a whole set, whose last batch may be short

  // Null unless the net reads datasets, all of one size and in batches of one size.
  static std::optional<TestSize> whole_set(const Net& net);

  // A line for each dataset that a test of this size does not read exactly once.
  std::vector<std::string> shortfalls(const Net& net) const;
};

struct TestResult {
  explicit TestResult(const Net& of_net);  // of no batches

  // The outputs that are one number, and then the metrics.
  std::vector<Metric> numbers() const;
  double total_loss() const;

  const Net* net;
  std::vector<Array> means;  // of each output, with the batches weighted by their records
  Scorecard scorecard;
};

// Runs the job's batches from `first` on, in a plan that a Scorecard of the net has asked for.
// Every rank must call it, and runs its share. If `after_batch` says false on any, there is no
// result.
std::optional<TestResult> run_test(BatchRunner& runner, const Net& net, int64_t first,
                                   const TestSize& size,
                                   const std::function<bool(const Scorecard&)>& after_batch);

}  // namespace mini
