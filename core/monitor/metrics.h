// A run's figures, in three files beside its snapshots: CSV, TensorBoard's events, and a chart.
#pragma once

#include <chrono>
#include <fstream>
#include <functional>

#include "core/monitor/chart.h"

namespace mini {

inline constexpr const char* kTotalLoss = "total loss";
inline constexpr const char* kRate = "learning rate";

// A file that cannot be written costs one warning and the later figures, and never the run.
class Metrics {
 public:
  // Keeps what an earlier run wrote before `iteration`. The chart shows the total losses and the
  // outputs that `scores` names.
  Metrics(std::string prefix, int64_t iteration, std::vector<std::string> scores);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void add(int64_t iteration, const std::string& phase, const std::string& name, float value);
  void flush();  // the chart follows at most every few seconds

 private:
  void attempt(const std::function<void()>& work);
  void take_over(int64_t iteration);
  void plot(int64_t iteration, const std::string& phase, const std::string& name, double value);
  void draw();

  std::string prefix_;
  std::vector<std::string> scores_;
  std::ofstream table_;
  std::ofstream events_;
  Panel losses_{"Loss"};
  Panel accuracies_{"Accuracy and other outputs"};
  std::chrono::steady_clock::time_point drawn_;
  bool failed_ = false;
};

}  // namespace mini
