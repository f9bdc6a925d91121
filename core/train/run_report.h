// PREFIX_report.html: one page that tells how a run is going.
#pragma once

#include <chrono>

#include "core/monitor/metrics.h"
#include "core/monitor/run_facts.h"
#include "core/train/solver.h"

namespace mini {

// A page that cannot be written costs one warning, and never the run.
class RunReport {
 public:
  RunReport(Solver& solver, const Curves* curves);  // which may be null

  void write_if_due();
  void write(const std::string& status, const Error* error = nullptr);

 private:
  std::string markup(const std::string& status, const Error* error);

  const Solver& solver_;
  const Curves* curves_;
  RunFacts facts_;
  std::optional<std::string> batch_;
  std::chrono::steady_clock::time_point due_;
  bool failed_ = false;
};

}  // namespace mini
