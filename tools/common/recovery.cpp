#include "tools/common/recovery.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/base/crash.h"
#include "core/base/error_json.h"
#include "core/base/log.h"
#include "core/base/problems.h"
#include "core/base/text.h"
#include "core/base/warnings.h"

namespace mini {
namespace {

constexpr const char* kVariable = "MINI_RECOVERY";
constexpr const char* kSecondsToInspect = "600";

// What one process tells the next.
struct Handover {
  std::string error;  // as JSON
  std::string snapshot;
  uint64_t seed = 0;
  std::string verdict;  // in the process that inspects the step: the file for its error
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Handover, error, snapshot, seed, verdict)

void hand_over(const Handover& handover) {
  setenv(kVariable,
         nlohmann::json(handover)
             .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)
             .c_str(),
         1);
}

Words own_command(const Words& words) {
  Words command = {own_program()};
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

// A file with no name, which child processes inherit.
std::string shared_file() { return cat("/proc/self/fd/", memfd_create("minitrain", 0)); }

std::string text_of(const std::string& path) { return cat(std::ifstream(path).rdbuf()); }

// Gives what the command printed, or nothing if it could not be started.
std::optional<std::string> output_of(Words command) {
  const std::string log = shared_file();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const std::vector<char*> arguments = arguments_of(command);
  const int failure =
      posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int outcome = 0;
  if (failure != 0 || waitpid(child, &outcome, 0) < 0 || outcome == W_EXITCODE(127, 0))
    return std::nullopt;
  return text_of(log);
}

// The lines of the sanitizer's first finding, up to its backtrace.
std::string first_finding(const std::string& output) {
  constexpr std::string_view kPrefix = "========= ";
  std::vector<std::string> lines;
  for (const std::string& line : split(output, '\n')) {
    if (!line.starts_with(kPrefix)) continue;
    const std::string text = line.substr(std::min(line.find_first_not_of("= "), line.size()));
    if (lines.empty() && !text.starts_with("Invalid")) continue;
    if (text.empty() || text.starts_with("Saved host")) break;
    const bool launcher = text.starts_with("Device Frame: void mini::");
    if (!launcher) lines.push_back(text);
  }
  return join(lines, "\n");
}

// Runs the faulty iteration in debug mode, in another process, since it will not survive.
void inspect(Error& error, Handover handover, const Words& words, bool on_gpu) {
  handover.verdict = shared_file();
  hand_over(handover);
  const auto under = [&](Words command) {
    for (const std::string& word : own_command(words)) command.push_back(word);
    command.insert(command.begin(),
                   {"timeout", "--foreground", "--signal=KILL", kSecondsToInspect});
    return output_of(command);
  };
  log_info("Running the faulty iteration again, to find the step");
  under({});
  if (const std::string verdict = text_of(handover.verdict); !verdict.empty()) {
    Error found = error_from_json(verdict);
    found.iteration = error.iteration;
    found.state = error.state;
    if (!found.layer.empty()) error = found;
  } else if (error.layer.empty()) {
    error.help = "the fault did not come again in debug mode: check the card, and resume";
  }
  if (!on_gpu) return;
  const std::string finding =
      first_finding(under({"compute-sanitizer", "--report-api-errors", "no"}).value_or(""));
  if (!finding.empty()) error.because = "compute-sanitizer says: " + finding;
}

[[noreturn]] void be_inspected(TrainingRequest request, const Handover& handover) {
  const auto tell = [&](const Error& error) { std::ofstream(handover.verdict) << to_json(error); };
  catch_crashes(tell);
  request.settings.debug = true;
  request.trains = false;
  try {
    Solver solver(request);
    if (error_from_json(handover.error).phase == "test") {
      for (int i = 0; i < std::ssize(solver.setup().test_sizes); ++i)
        solver.test(i, [] { return true; });
    } else {
      solver.step();
      solver.drain();
    }
  } catch (const std::exception&) {
    tell(current_error());
  }
  _exit(0);
}

}  // namespace

bool is_recovering() { return std::getenv(kVariable) != nullptr; }

void begin_recovery(const Error& error, const Words& words, const Solver* solver, uint64_t seed) {
  // NVIDIA's tools lose track of a process that replaces itself, and it hangs.
  const bool watched = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  if (!is_fatal(error) || is_recovering() || watched) return;
  hand_over({to_json(error), solver != nullptr ? solver->last_snapshot() : "",
             solver != nullptr ? *solver->setup().progress.seed : seed});
  // This may be a signal's handler, whose mask and alarm would outlast the process.
  alarm(0);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  Words command = own_command(words);
  execv(command[0].c_str(), arguments_of(command).data());
}

void continue_recovery(TrainingRequest request, const Words& words, TrainingOptions options,
                       const std::function<void()>& heed_signals) {
  auto handover = nlohmann::json::parse(std::getenv(kVariable)).get<Handover>();
  request.default_seed = handover.seed;
  request.examines = false;
  Warnings::present()->choose({"all"}, {});  // they have been given
  if (!handover.snapshot.empty()) {
    request.snapshot = handover.snapshot;
    request.weights.clear();
  }
  if (!handover.verdict.empty()) be_inspected(request, handover);

  Error error = error_from_json(handover.error);
  const int64_t iteration = error.iteration.value_or(0);
  if (error.iteration == 0) error.state = "nothing had been trained yet";
  bool on_gpu = request.settings.device != DeviceChoice::cpu;
  if (iteration > 0) {
    log_info(cat("The weights were lost at iteration ", iteration, ": ", error.message,
                 ". Computing them again from ",
                 handover.snapshot.empty() ? "the start" : handover.snapshot));
    bool arrived = false;
    try {
      Solver solver(request);
      on_gpu = solver.device_state().device().kind() == DeviceKind::gpu;
      options.stop_at = iteration;
      heed_signals();
      run_training(solver, options);
      handover.snapshot = solver.last_snapshot();
      error.state = "the weights were computed again; saved " + handover.snapshot;
      arrived = solver.iteration() == iteration;  // unless a signal stopped it
    } catch (const Error& second) {
      error.state = cat("computing the weights again failed: ", second.message, '\n', second.state);
    }
    if (!arrived) throw std::move(error);
  }
  if (error.code == Code::device_fault) inspect(error, handover, words, on_gpu);
  throw std::move(error);
}

}  // namespace mini
