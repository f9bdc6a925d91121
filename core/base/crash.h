// On the CPU a raw kernel's wild access is a signal. This turns it into an error that names the
// step.
#pragma once

#include <functional>

#include "core/base/error.h"

namespace mini {

// While it lives, a crash is put down to the work that `blame` writes into its report.
class CrashSuspect {
 public:
  // `address` is the one that could not be reached, or null.
  using Blame = std::function<void(Report&, const char* signal, const void* address)>;

  explicit CrashSuspect(Blame blame);
  CrashSuspect(const CrashSuspect&) = delete;
  CrashSuspect& operator=(const CrashSuspect&) = delete;
  ~CrashSuspect();

  const Blame& blame() const { return blame_; }

 private:
  Blame blame_;
};

// From now on a crash calls `report`, and the process exits with the error's status.
void catch_crashes(std::function<void(const Error&)> report);

// Ends the process as a crash would, from any thread.
[[noreturn]] void end_process(Error error);

// While it lives, `advise` may add to the report of a crash, or act on it. The newest comes first.
class CrashAdvice {
 public:
  explicit CrashAdvice(std::function<void(Error&)> advise);
  CrashAdvice(const CrashAdvice&) = delete;
  CrashAdvice& operator=(const CrashAdvice&) = delete;
  ~CrashAdvice();

  void advise(Error& error) const { advise_(error); }

 private:
  std::function<void(Error&)> advise_;
};

}  // namespace mini
