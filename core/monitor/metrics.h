// A run's figures, in three files beside its snapshots: CSV, TensorBoard's events, and a chart.
#pragma once

#include <array>
#include <chrono>
#include <fstream>
#include <functional>

#include "core/monitor/chart.h"

namespace mini {

inline constexpr const char* kTotalLoss = "total loss";
inline constexpr const char* kRate = "learning rate";

// The total losses, the outputs that are named as scores, and the rate.
struct Curves {
  std::vector<std::string> score_names;
  std::string label;  // starts each curve's name, to tell runs apart
  Panel losses{"Loss"};
  Panel scores{"Accuracy and other outputs"};
  Panel rates{"Learning rate"};

  void plot(int64_t iteration, const std::string& phase, const std::string& name, double value);
  bool plot_table(const std::string& path);  // false if there is none
};

// A file that cannot be written costs one warning and the later figures, and never the run.
class Metrics {
 public:
  static std::array<std::string, 3> files(const std::string& prefix);  // table, chart, events

  // How much of a table is its header and its whole rows from before that iteration.
  static uintmax_t bytes_before(const std::string& table, int64_t iteration);

  // Adds to the table that is there, which must end before `iteration`. The chart shows the total
  // losses and the outputs that `scores` names.
  Metrics(std::string prefix, int64_t iteration, std::vector<std::string> scores);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void add(int64_t iteration, const std::string& phase, const std::string& name, float value);
  void flush();  // the chart follows at most every few seconds
  const Curves& curves() const { return curves_; }

 private:
  void attempt(const std::function<void()>& work);
  void draw();

  std::string prefix_;
  std::ofstream table_;
  std::ofstream events_;
  Curves curves_;
  std::chrono::steady_clock::time_point drawn_;
  bool failed_ = false;
};

}  // namespace mini
