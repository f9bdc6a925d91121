// On the CPU a raw kernel's wild access is a signal. This turns it into an error that names the
// step.
#pragma once

#include <functional>

#include "core/base/error.h"

namespace mini {

class Executor;

// Marks the step that is running, for as long as it lives.
class RunningStep {
 public:
  RunningStep(const Executor& executor, int step);
  RunningStep(const RunningStep&) = delete;
  RunningStep& operator=(const RunningStep&) = delete;
  ~RunningStep();
};

// From now on a crash calls `report`, and the process exits with the error's status.
void catch_crashes(std::function<void(const Error&)> report);

// Ends the process as a crash would, from any thread.
[[noreturn]] void end_process(Error error);

// While it lives, `advise` may add to the report of a crash: the last snapshot, and how to resume.
class CrashAdvice {
 public:
  explicit CrashAdvice(std::function<void(Report&)> advise);
  CrashAdvice(const CrashAdvice&) = delete;
  CrashAdvice& operator=(const CrashAdvice&) = delete;
  ~CrashAdvice();
};

}  // namespace mini
