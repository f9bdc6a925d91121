// Looks after a solver's health: starts the checks, takes the readings, and gives the warnings.
#pragma once

#include <future>

#include "core/health/answers.h"
#include "core/health/history.h"
#include "core/train/training_setup.h"

namespace mini {

class Examiner {
 public:
  // Samples the data on another thread, while the device is being set up.
  Examiner(const TrainingSetup& setup, bool one_batch);
  void begin(BatchRunner& train);  // waits for that

  Observer* probe_for(int64_t iteration);     // null at most iterations
  void read(int64_t iteration, double loss);  // once a probed iteration is done

  // For the first test net.
  void begin_test(int64_t iteration);
  void see_batch(BatchRunner& test, const Scorecard& scorecard);
  void end_test(const Scorecard& scorecard, double training_loss);

  const health::History& history() const { return history_; }
  const Node* judge() const { return judge_; }
  const health::Answers& answers() const { return answers_; }  // of the last whole test

 private:
  const TrainingSetup& setup_;
  health::History history_;
  std::future<std::vector<Report>> data_warnings_;
  std::optional<health::Probe> probe_;
  const Node* judge_;
  bool one_batch_;  // then there is no dataset to judge, and the readings are the point
  health::Answers answers_, so_far_;
};

}  // namespace mini
