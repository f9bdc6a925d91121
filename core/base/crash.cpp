#include "core/base/crash.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "core/base/text.h"

namespace mini {
namespace {

std::atomic<const CrashSuspect*> present_suspect;
std::function<void(const Error&)> report_crash;
std::mutex advice_mutex;  // which a crash does not wait for
std::vector<const CrashAdvice*> crash_advice;

// This allocates, which a signal handler should not. The process is lost either way, and the alarm
// ends it if the crash left the heap locked.
void on_crash(int number, siginfo_t* info, void* /*context*/) {
  static std::atomic_flag entered;
  while (entered.test_and_set()) pause();  // the other threads of a parallel loop
  constexpr unsigned kSecondsToReport = 10;
  alarm(kSecondsToReport);
  Error error(
      {.code = Code::device_fault,
       .message = cat("the process crashed: ", strsignal(number)),
       .help = "run again with --mode debug; if no custom layer is at fault, please report this"});
  if (const CrashSuspect* suspect = present_suspect)
    suspect->blame()(error, strsignal(number), number == SIGSEGV ? info->si_addr : nullptr);
  if (number == SIGILL) {
    error.code = Code::cpu_unsupported;
    error.help = "this code was built for a newer CPU: build it again on this machine";
  }
  end_process(error);
}

}  // namespace

void end_process(Error error) {
  for (auto advise = crash_advice.rbegin(); advise != crash_advice.rend(); ++advise) {
    if (error.code != Code::cpu_unsupported) (*advise)->advise(error);
  }
  if (report_crash) report_crash(error);
  _exit(exit_status(error.code));
}

CrashSuspect::CrashSuspect(Blame blame) : blame_(std::move(blame)) { present_suspect = this; }

CrashSuspect::~CrashSuspect() { present_suspect = nullptr; }

void catch_crashes(std::function<void(const Error&)> report) {
  report_crash = std::move(report);
  static std::array<char, 1 << 18> spare_stack;  // for a crash that is a stack overflow
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_ONSTACK | SA_SIGINFO;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    sigaction(number, &action, nullptr);
}

CrashAdvice::CrashAdvice(std::function<void(Error&)> advise) : advise_(std::move(advise)) {
  const std::lock_guard lock(advice_mutex);
  crash_advice.push_back(this);
}

CrashAdvice::~CrashAdvice() {
  const std::lock_guard lock(advice_mutex);
  std::erase(crash_advice, this);
}

}  // namespace mini
