#include "tools/common/launcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tools/common/signals.h"

namespace mini {
namespace {

constexpr int kNotStarted = 127;

std::atomic<pid_t> mpirun = 0;
Forwarding forwarding;

// mpirun kills its ranks on SIGINT, SIGHUP and SIGTERM, and passes on SIGUSR1 and SIGUSR2.
void pass_on(int number) {
  const int as = number == SIGINT                         ? forwarding.interrupt
                 : number == SIGHUP                       ? forwarding.hangup
                 : number == SIGTERM || number == SIGXCPU ? SIGUSR2
                                                          : number;
  if (as != 0) kill(mpirun, as);
}

[[noreturn]] void become(const std::vector<char*>& arguments) {
  setpgid(0, 0);  // out of Ctrl-C's reach
  std::signal(SIGTTOU, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGUSR2);
  // A scheduler signals every process of the job. mpirun would kill its ranks before they have
  // saved.
  sigset_t deadly;
  sigemptyset(&deadly);
  for (const int number : {SIGINT, SIGHUP, SIGTERM, SIGXCPU}) sigaddset(&deadly, number);
  pthread_sigmask(SIG_SETMASK, &deadly, nullptr);
  // Asking OpenCL for its devices can load LLVM, whose handler then swallows mpirun's SIGUSR1.
  setenv("HWLOC_COMPONENTS", "-opencl", 0);
  // The ranks report for themselves. Open MPI 5 refuses the flag for this, --quiet.
  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  execvp(arguments[0], arguments.data());
  _exit(kNotStarted);
}

}  // namespace

int launch_ranks(int64_t ranks, const Words& words, Forwarding forward) {
  Words command = {"mpirun",          "-np",       cat(ranks), "--host", cat("localhost:", ranks),
                   "--oversubscribe", "--bind-to", "none"};
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");  // as this process already is
  command.push_back(own_program());
  command.insert(command.end(), words.begin(), words.end());
  const std::vector<char*> arguments = arguments_of(command);

  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);  // mpirun would be deaf to what our parent blocked
  forwarding = forward;
  mpirun = fork();
  if (mpirun == 0) become(arguments);
  int outcome = W_EXITCODE(kNotStarted, 0);
  if (mpirun > 0) {
    for (const int number : {SIGINT, SIGHUP, SIGTERM, SIGXCPU, SIGUSR1, SIGUSR2})
      std::signal(number, pass_on);
    when_log_closes([] { pass_on(SIGTERM); });
    waitpid(mpirun, &outcome, 0);
  }
  const int status = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome);
  if (status != 1 && status <= exit_status(Code::internal)) return status;  // a rank has spoken
  if (status == kNotStarted) {
    throw Error({.code = Code::version_mismatch,
                 .message = "a job of several ranks needs mpirun, which could not be started",
                 .help = "install Open MPI (openmpi-bin), or use one GPU with a larger iter_size"});
  }
  if (status >= 128 + NSIG) {  // one of mpirun's own codes, which are negative
    throw Error({.code = Code::rank_mismatch,
                 .message = cat("mpirun failed with status ", status),
                 .help = "if it gave no reason, run again with OMPI_MCA_orte_execute_quiet=0"});
  }
  throw Error(
      {.code = Code::rank_mismatch,
       .message = "a rank was lost, and the job has ended",
       .help = "resume with --snapshot auto; if the rank was killed, check the host's free memory",
       .because = status > 128 ? cat("it was ended by signal ", status - 128)
                               : cat("mpirun ended with status ", status)});
}

}  // namespace mini
