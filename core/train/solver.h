// Trains a job on a device.
#pragma once

#include <chrono>

#include "core/exec/runner.h"
#include "core/train/job.h"

namespace mini {

enum class Request : uint8_t { none, snapshot, stop };

class Trace;

class Solver {
 public:
  // Sets up and rehearses every net, so that what cannot work fails here.
  explicit Solver(const JobRequest& request, Trace* trace = nullptr);

  // The whole run, with its log, tests and snapshots. `poll` is asked before each iteration.
  // When a fault stops it, the state from before the bad batch has been saved.
  void solve(const std::function<Request()>& poll = [] { return Request::none; });

  // Enqueues one iteration and nothing else. A fault is thrown by a later call, or by drain().
  void step();
  void drain() { train().drain(); }

  const Job& job() const { return job_; }
  Session& session() { return session_; }
  Runner& train() { return *runners_[0]; }

 private:
  void run(const std::function<Request()>& poll);
  void test();
  void display();
  float smoothed_loss(int64_t passes_done);
  Clock clock();
  std::string snapshot();
  void after_fault(Error& error);
  void advise_after_crash(Report& report) const;

  Job job_;
  Session session_;
  Trace* trace_;
  std::string solver_file_;
  std::vector<std::unique_ptr<Runner>> runners_;
  int64_t iteration_ = 0;  // as enqueued; the device's clock says what has been applied

  // A snapshot of iteration N holds the test nets' places from before the tests of N.
  int64_t tested_at_ = -1;
  std::vector<int64_t> before_test_;

  std::string last_snapshot_;
  int64_t snapshot_at_ = -1;
  int64_t displayed_at_ = 0;
  std::chrono::steady_clock::time_point displayed_when_;
};

}  // namespace mini
