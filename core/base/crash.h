// On the CPU a raw kernel's wild access is a signal. This turns it into an error that names the
// step.
#pragma once

#include <functional>

#include "core/base/error.h"

namespace mini {

// While it lives, a crash is put down to the work that `blame` writes into its report.
class CrashSuspect {
 public:
  explicit CrashSuspect(std::function<void(Report&, const char* signal)> blame);
  CrashSuspect(const CrashSuspect&) = delete;
  CrashSuspect& operator=(const CrashSuspect&) = delete;
  ~CrashSuspect();

  void blame(Report& report, const char* signal) const { blame_(report, signal); }

 private:
  std::function<void(Report&, const char*)> blame_;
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
