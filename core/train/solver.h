// Training on a device: its iterations, tests and snapshots. run_training() puts them in order.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/train/examiner.h"
#include "core/train/run_files.h"
#include "core/train/training_setup.h"

namespace mini {

class Trace;

// In a job of several ranks, each makes the same calls, and each gets the same errors but for those
// of step() and drain(), which Ranks::agree() makes the same.
class Solver {
 public:
  // Sets up and rehearses every net, so that what cannot work fails here.
  explicit Solver(TrainingRequest request, Trace* trace = nullptr, Ranks& ranks = Ranks::alone());

  // Enqueues one iteration, and waits only for a run's first. So a fault may be thrown by a later
  // call, or by drain().
  void step() { reach(iteration_ + 1, false); }
  void drain() { reach(iteration_, true); }

  bool has_batches();  // for the next iteration: those that a caller gives may end

  // After a fault: goes on with the iteration after the faulty one, or repeats that one.
  void recover(bool skip);

  // The iteration's batches without its update, for their loss.
  void probe();

  // Gives nothing if `go_on` says false between two batches.
  std::optional<TestResult> test(int number, const std::function<bool()>& go_on);
  const Patience& patience() const { return progress_.patience; }

  // Takes the prefix for this run, and sets aside what others left there. Saving does that too.
  void claim_files();

  // Saves what the device has committed, however far the host has run ahead. A write that fails
  // costs only a warning, until settle_files().
  void snapshot(bool after_fault = false);
  void retry_files() { files_->retry(); }
  void settle_files();

  // Over all ranks, after a drain.
  float smoothed_loss();
  std::vector<Array> outputs();
  void explain(Error& error);  // adds what the run's health says of a loss that diverged

  // After the host has written a weight, the next update is tried before it is made, and a
  // snapshot of this iteration is out of date.
  void distrust_weights();

  Clock clock();
  int64_t iteration() const { return iteration_; }  // as enqueued; the clock has those applied
  const std::string& last_snapshot() const {
    return ranks_.leads() && claimed_ ? files_->last_whole() : last_snapshot_;
  }
  const TrainingSetup& setup() const { return *setup_; }
  const Examiner* examiner() const { return examiner_ ? &*examiner_ : nullptr; }
  DeviceState& device_state() { return *device_state_; }
  BatchRunner& train() { return *runners_[0]; }
  BatchRunner& test_runner(int number) { return *runners_[number + 1]; }

 private:
  void set_up();
  void reach(int64_t iteration, bool wait);
  void enqueue();
  void scale_loss(const LossScale& scale);
  void log_start();
  void take_course();
  void restore_carried_state(const BatchRunner& runner);
  float largest_weight();
  std::vector<float> recent_losses(int64_t most);  // of batches
  float mean_loss(int64_t batches);
  void* clock_address();
  void remember_carried_state(const BatchRunner& runner, Progress& progress);
  void take_stock(const TestResult& result);
  void keep_if_best(const Metric& measure);

  Ranks& ranks_;
  std::optional<TrainingSetup> setup_;
  std::optional<RunFiles> files_;  // which only the leader writes
  bool claimed_ = false;
  std::optional<DeviceState> device_state_;
  Trace* trace_;
  std::vector<std::unique_ptr<BatchRunner>> runners_;
  std::optional<Examiner> examiner_;
  int64_t iteration_ = 0;
  int64_t first_smoothed_ = 0;  // the earliest batch whose loss may count

  // A snapshot of iteration N holds the test nets as they were before the tests of N.
  Progress progress_;
  Progress before_tests_;
  int64_t tested_at_ = -1;

  std::optional<BestScore> best_;
  std::string last_snapshot_;
  int64_t snapshot_at_ = -1;
  bool weights_written_ = false;  // perhaps, since then
  uint32_t saved_state_ = 0;      // its checksum
};

}  // namespace mini
