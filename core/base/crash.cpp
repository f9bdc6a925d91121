#include "core/base/crash.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "core/base/text.h"

namespace mini {
namespace {

std::atomic<const CrashSuspect*> present_suspect;
std::function<void(const Error&)> report_crash;
std::function<void(Report&)> crash_advice;

// This allocates, which a signal handler should not. The process is lost either way, and the alarm
// ends it if the crash left the heap locked.
void on_crash(int number) {
  static std::atomic_flag entered;
  while (entered.test_and_set()) pause();  // the other threads of a parallel loop
  constexpr unsigned kSecondsToReport = 10;
  alarm(kSecondsToReport);
  Error error(
      {.code = Code::device_fault,
       .message = cat("the process crashed: ", strsignal(number)),
       .help = "run again with --mode debug; if no custom layer is at fault, please report this"});
  if (const CrashSuspect* suspect = present_suspect) suspect->blame(error, strsignal(number));
  if (number == SIGILL) {
    error.code = Code::cpu_unsupported;
    error.help = "this code was built for a newer CPU: build it again on this machine";
  }
  end_process(error);
}

}  // namespace

void end_process(Error error) {
  if (crash_advice && error.code != Code::cpu_unsupported) crash_advice(error);
  if (report_crash) report_crash(error);
  _exit(exit_status(error.code));
}

CrashSuspect::CrashSuspect(std::function<void(Report&, const char*)> blame)
    : blame_(std::move(blame)) {
  present_suspect = this;
}

CrashSuspect::~CrashSuspect() { present_suspect = nullptr; }

void catch_crashes(std::function<void(const Error&)> report) {
  report_crash = std::move(report);
  static std::array<char, 1 << 18> spare_stack;  // for a crash that is a stack overflow
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = on_crash;
  action.sa_flags = SA_ONSTACK;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    sigaction(number, &action, nullptr);
}

CrashAdvice::CrashAdvice(std::function<void(Report&)> advise) { crash_advice = std::move(advise); }
CrashAdvice::~CrashAdvice() { crash_advice = nullptr; }

}  // namespace mini
