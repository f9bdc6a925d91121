#include "core/check/crash.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "core/base/text.h"
#include "core/check/diagnosis.h"
#include "core/exec/executor.h"

namespace mini {
namespace {

std::atomic<const Executor*> running_executor;
std::atomic<int> running_step;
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
  if (const Executor* executor = running_executor) {
    const Plan& plan = executor->plan();
    error.message =
        cat("the step ", plan.title(plan.steps[running_step]), " crashed: ", strsignal(number));
    error.help =
        "correct the kernel's indexing; a View in place of the raw pointer checks each access";
    error.phase = name_of(executor->net().phase);
    Diagnosis(executor->net(), plan).blame(error, running_step);
  }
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

RunningStep::RunningStep(const Executor& executor, int step) {
  running_step = step;
  running_executor = &executor;
}

RunningStep::~RunningStep() { running_executor = nullptr; }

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
