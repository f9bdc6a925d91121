#include <unistd.h>

#include <csignal>

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/run_training.h"
#include "tools/common/launcher.h"
#include "tools/common/net_flags.h"
#include "tools/common/recovery.h"
#include "tools/common/signals.h"

namespace mini {
namespace {

Request request_for(const std::string& effect) {
  return effect == "stop"       ? Request::stop
         : effect == "snapshot" ? Request::snapshot
                                : Request::none;
}

int signal_for(const std::string& effect) {
  return effect == "stop" ? SIGUSR2 : effect == "snapshot" ? SIGUSR1 : 0;
}

struct Wishes {
  std::string solver;
  Words weights;
  std::string snapshot;
  bool reinit_changed = false;
  Words frozen;
  std::string on_interrupt = "stop";
  std::string on_hangup = "snapshot";
  std::string on_fault = "stop";
  std::optional<int64_t> max_skips;
  std::string progress = "auto";
  bool no_metrics = false;
  std::optional<int64_t> ranks;
  std::optional<double> rank_timeout;
  NetFlags flags;

  void add_to(CommandLine& line) {
    line.text("--solver", solver, "FILE", "The solver's prototxt", true);
    line.comma_list("--weights", weights, "A,B",
                    "Start from these weights files, matched by layer name");
    line.flag("--reinit-changed", reinit_changed,
              "Leave a layer at its fillers if its shape is not that in --weights");
    line.texts(
        "--freeze", frozen, "PATTERN",
        "Keep the weights and statistics of these layers as they are; * stands for any text");
    line.text("--snapshot", snapshot, "FILE|auto",
              "Resume from this .solverstate, or from the newest whole one if there is any");
    line.group("During the run");
    line.choice("--on-fault", on_fault, {"stop", "skip"},
                "What an iteration with bad data or a NaN does. Default: stop");
    line.integer("--max-skips", max_skips, 1, "Stop after skipping this many. Default: 10");
    line.choice("--progress", progress, {"auto", "line", "log"},
                "One line, or Caffe's log; auto takes the line on a terminal");
    line.flag("--no-metrics", no_metrics, "Write no report, CSV, chart or TensorBoard events");
    line.choice("--sigint-effect", on_interrupt, {"stop", "snapshot", "none"},
                "What Ctrl-C does; stop also saves. Default: stop");
    line.choice("--sighup-effect", on_hangup, {"stop", "snapshot", "none"}, "Default: snapshot");
    line.group("Several ranks");
    line.integer("--ranks", ranks, 1,
                 "Start this many on this host. Default: one for each of --gpu");
    line.real("--rank-timeout", rank_timeout, 1, 1e6,
              "End a job that has not moved for this many seconds. Default: 300");
    flags.add_to(line, "");
    flags.add_trace_to(line);
  }

  bool progress_line() const {
    const char* term = std::getenv("TERM");
    if (progress != "auto") return progress == "line";
    return isatty(STDERR_FILENO) != 0 && !Ranks::launched() &&
           (term == nullptr || std::string_view(term) != "dumb");
  }
};

// Each task would train alone, and all would write the same snapshots.
void refuse_unconnected_tasks() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (tasks == nullptr || std::string_view(tasks) == "1") return;
  usage_error(cat("srun started ", tasks, " tasks that cannot reach each other"),
              "use srun --mpi=pmix, or mpirun; if each task is a job of its own, pass --ranks 1");
}

void train_on(Ranks& ranks, const Wishes& wishes, const Words& words) {
  std::unique_ptr<Trace> trace;
  TrainingRequest request;
  ranks.together([&] {
    if (wishes.ranks && *wishes.ranks != ranks.size())
      usage_error(cat("--ranks is ", *wishes.ranks, ", and the job has ", ranks.size()),
                  "remove --ranks");
    trace = wishes.flags.trace();
    if (trace && ranks.collective())
      usage_error("--trace follows one process only",
                  "trace the same batches with iter_size in place of ranks");
    request =
        wishes.flags.setup(wishes.solver, wishes.weights, wishes.snapshot, ranks.local_rank());
    request.reinit_changed = wishes.reinit_changed;
    request.frozen = wishes.frozen;
  });
  const TrainingOptions options{
      .poll = take_request,
      .max_skips = wishes.on_fault == "skip" ? wishes.max_skips.value_or(10) : 0,
      .progress_line = wishes.progress_line(),
      .metrics = !wishes.no_metrics};
  const auto heed_signals = [&] {
    let_signal_mean(SIGINT, request_for(wishes.on_interrupt));
    let_signal_mean(SIGHUP, request_for(wishes.on_hangup));
    let_signal_mean(SIGTERM, Request::stop);
    let_signal_mean(SIGXCPU, Request::stop);
  };
  if (is_recovering()) continue_recovery(request, words, options, heed_signals);
  const uint64_t seed = *(request.default_seed = request.settings.seed_or_default());
  std::optional<Solver> solver;
  const auto recover = [&](const Error& error) {
    if (!Ranks::launched()) begin_recovery(error, words, solver ? &*solver : nullptr, seed);
  };
  const CrashAdvice recovery(recover);
  try {
    solver.emplace(request, trace.get(), ranks);
    heed_signals();
    run_training(*solver, options);
  } catch (const Error& error) {
    recover(error);
    throw;
  }
}

// Rank 0 makes the one report, and the others wait for it: mpirun ends the job when any exits.
int train_as_rank(const Wishes& wishes, const Words& words) {
  listen_for_signals();
  const std::unique_ptr<Ranks> ranks = Ranks::join(wishes.rank_timeout.value_or(300));
  if (!ranks->leads()) mute_log();
  int status = 0;
  try {
    train_on(*ranks, wishes, words);
  } catch (const Error& error) {
    if (is_fatal(error)) throw;
    status = ranks->leads() ? report_error(error, words) : exit_status(error.code);
  }
  ranks->finish();
  return status;
}

int train(const Words& words) {
  CommandLine line(
      "mini_train", "Trains a net, fine-tunes it, or resumes a run.",
      "  mini_train --solver solver.prototxt\n"
      "  mini_train --solver solver.prototxt --weights pretrained.caffemodel --reinit-changed\n"
      "  mini_train --solver solver.prototxt --snapshot auto --gpu all --precision bf16\n"
      "  mini_train --solver solver.prototxt --snapshot net_iter_640.solverstate --mode debug\n");
  Wishes wishes;
  wishes.add_to(line);
  if (!line.parse(words)) return 0;
  if (wishes.max_skips && wishes.on_fault != "skip")
    usage_error("--max-skips is given without --on-fault skip", "add it");
  if (Ranks::launched()) return train_as_rank(wishes, words);

  if (!wishes.ranks) refuse_unconnected_tasks();
  if (const int64_t count = wishes.ranks.value_or(std::ssize(wishes.flags.gpus())); count > 1) {
    wishes.flags.require_gpus();
    Words own = words;
    if (wishes.progress_line()) own.emplace_back("--progress=line");
    return launch_ranks(count, own,
                        {signal_for(wishes.on_interrupt), signal_for(wishes.on_hangup)});
  }
  listen_for_signals();
  Ranks one(wishes.ranks.has_value());
  train_on(one, wishes, words);
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_train", train);

}  // namespace
}  // namespace mini
