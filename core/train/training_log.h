// Tells how a run is going: in Caffe's log lines or on one line of a terminal, and as metrics.
#pragma once

#include "core/monitor/metrics.h"
#include "core/monitor/pace.h"
#include "core/train/training_setup.h"

namespace mini {

class TrainingLog {
 public:
  TrainingLog(const TrainingSetup& setup, int64_t start, int64_t images_per_iteration,
              bool progress_line, bool metrics);
  TrainingLog(const TrainingLog&) = delete;
  TrainingLog& operator=(const TrainingLog&) = delete;
  ~TrainingLog();

  // The progress line is due, and glance() renews it. `done` counts iterations.
  bool wants_glance() const;
  void glance(int64_t done, float loss, double seconds_waited);

  void trained(int64_t iteration, float loss, float rate, const std::vector<Array>& outputs);
  void testing(int64_t iteration, int test);
  void tested(int64_t iteration, int test, const TestResult& result);
  const Curves* curves() const { return metrics_ ? &metrics_->curves() : nullptr; }

 private:
  double seconds() const;
  void keep(int64_t iteration, const std::string& phase, const Net& net, double loss,
            const std::vector<Array>& outputs, const std::vector<Metric>& metrics = {});

  const TrainingSetup& setup_;
  bool progress_line_;
  std::optional<Metrics> metrics_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Pace pace_;
  Moment displayed_;
  double glanced_ = 0;
  double test_began_ = 0;
  bool hinted_ = false;
};

}  // namespace mini
