#include "core/train/solver.h"

#include <numeric>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/check/crash.h"
#include "core/train/summary.h"
#include "core/train/trace.h"

namespace mini {
namespace {

bool due(int64_t iteration, int64_t interval) { return interval > 0 && iteration % interval == 0; }

void log_outputs(const char* kind, const std::vector<std::string>& lines) {
  for (size_t i = 0; i < lines.size(); ++i)
    log_info(cat("    ", kind, " net output #", i, ": ", lines[i]));
}

}  // namespace

Solver::Solver(const JobRequest& request, Trace* trace)
    : job_(request),
      session_(job_.settings),
      trace_(trace),
      solver_file_(request.solver),
      iteration_(job_.progress.iteration),
      last_snapshot_(request.snapshot) {
  std::vector<const Runner*> all;
  for (int i = 0; i < std::ssize(job_.nets); ++i) {
    all.push_back(
        runners_
            .emplace_back(std::make_unique<Runner>(session_, job_.nets[i], job_.plan_request(i)))
            .get());
  }
  log_info(cat("Running on ", session_.describe(), ", seed ", *job_.progress.seed));
  log_summary(job_.nets[0], train().plan());
  for (size_t i = 1; i < all.size(); ++i) log_info(headline(job_.nets[i], all[i]->plan()));
  for (const std::string& note : job_.notes) log_info(note);
  for (const std::string& warning : job_.warnings) log_warning(warning);

  reserve_memory(session_, all);
  job_.parameters.initialise(session_);
  session_.put(train().executor().address(train().plan().clock.buffer),
               Clock{.iteration = iteration_, .rate_step = job_.progress.rate_step});
  train().seek(iteration_ * job_.spec.rule.iter_size);
  for (size_t i = 1; i < runners_.size(); ++i) {
    const int64_t batches = job_.spec.tests[i - 1].batches;  // sums restart at its multiples
    runners_[i]->seek(std::max<int64_t>(job_.progress.test_batches[i - 1], 0) / batches * batches);
  }
  for (const auto& runner : runners_) {
    if (trace != nullptr) trace->watch(*runner);
    runner->rehearse();
  }
}

void Solver::step() {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  for (int64_t left = job_.spec.rule.iter_size; left > 0; --left) train().run(left == 1);
  ++iteration_;
}

void Solver::solve(const std::function<Request()>& poll) {
  require_writable(job_.spec.snapshot_prefix +
                   "_iter");  // even with none planned: a fault makes one
  const CrashAdvice advice([this](Report& report) { advise_after_crash(report); });
  try {
    run(poll);
  } catch (Error& error) {
    after_fault(error);
    throw;
  }
}

void Solver::run(const std::function<Request()>& poll) {
  const SolverSpec& spec = job_.spec;
  log_info("Solving " + job_.nets[0].name);
  displayed_at_ = iteration_;
  displayed_when_ = std::chrono::steady_clock::now();
  while (iteration_ < spec.max_iter) {
    const Request request = poll();
    if (request == Request::snapshot || (request == Request::stop && spec.snapshot_after_train)) {
      drain();
      snapshot();
    }
    if (request == Request::stop) {
      drain();
      return log_info("Optimization stopped early.");
    }
    if (due(iteration_, spec.test_interval) && (iteration_ > 0 || spec.test_initialization)) test();
    step();
    if (due(iteration_ - 1, spec.display)) display();
    if (due(iteration_, spec.snapshot_interval)) {
      drain();
      snapshot();
    }
  }
  drain();
  if (spec.snapshot_after_train) snapshot();
  if (due(iteration_, spec.display)) {
    if (trace_ != nullptr) trace_->set_iteration(iteration_);
    for (int64_t i = 0; i < spec.rule.iter_size; ++i) train().run();
    drain();
    log_info(cat("Iteration ", iteration_, ", loss = ", smoothed_loss(train().batch())));
  }
  if (due(iteration_, spec.test_interval)) test();
  log_info("Optimization Done.");
}

void Solver::test() {
  drain();
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  tested_at_ = iteration_;
  before_test_ = job_.progress.test_batches;
  for (size_t i = 0; i + 1 < runners_.size(); ++i) {
    Runner& runner = *runners_[i + 1];
    log_info(cat("Iteration ", iteration_, ", Testing net (#", i, ')'));
    try {
      const std::vector<Array> means = mean_outputs(runner, job_.spec.tests[i].batches);
      double loss = 0;
      for (size_t k = 0; k < means.size(); ++k) {
        loss += runner.net().values[runner.net().outputs[k]].loss_weight *
                std::accumulate(means[k].values.begin(), means[k].values.end(), 0.0);
      }
      if (job_.spec.test_compute_loss) log_info(cat("Test loss: ", loss));
      log_outputs("Test", output_lines(runner.net(), means));
    } catch (Error& error) {
      error.iteration = iteration_;
      throw;
    }
    job_.progress.test_batches[i] = runner.batch();
  }
}

float Solver::smoothed_loss(int64_t passes_done) {
  const Operand& ring = train().plan().losses;
  const std::vector<float> losses = train().read(ring, ring.format.shape).values;
  const int64_t count = std::min(std::ssize(losses),
                                 passes_done - job_.progress.iteration * job_.spec.rule.iter_size);
  double sum = 0;
  for (int64_t pass = passes_done - count; pass < passes_done; ++pass)
    sum += losses[pass % std::ssize(losses)];
  return static_cast<float>(sum / static_cast<double>(count));
}

void Solver::display() {
  drain();
  const int64_t shown = iteration_ - 1;
  const auto now = std::chrono::steady_clock::now();
  const double seconds =
      std::chrono::duration<double>(now - std::exchange(displayed_when_, now)).count();
  const int64_t done = shown - std::exchange(displayed_at_, shown);
  log_info(cat("Iteration ", shown, " (", static_cast<double>(done) / seconds, " iter/s, ", seconds,
               "s/", job_.spec.display, " iters), loss = ", smoothed_loss(train().batch())));
  std::vector<Array> outputs;
  for (const int id : train().net().outputs) outputs.push_back(train().value(id));
  log_outputs("Train", output_lines(train().net(), outputs));
  log_info(cat("Iteration ", shown, ", lr = ", clock().rate));
}

Clock Solver::clock() {
  return session_.fetch<Clock>(train().executor().address(train().plan().clock.buffer));
}

// Saves what the device has committed, however far the host has run ahead.
std::string Solver::snapshot() {
  const Clock now = clock();
  if (now.iteration == snapshot_at_) return last_snapshot_;
  Progress progress = job_.progress;
  progress.iteration = now.iteration;
  progress.rate_step = now.rate_step;
  if (tested_at_ == now.iteration) progress.test_batches = before_test_;
  const std::string stem = cat(job_.spec.snapshot_prefix, "_iter_", now.iteration);
  log_info(cat("Snapshotting to binary proto file ", stem, ".caffemodel"));
  save_weights(stem + ".caffemodel", job_.keyed[0], session_);
  log_info(cat("Snapshotting solver state to binary proto file ", stem, ".solverstate"));
  save_state(stem + ".solverstate", stem + ".caffemodel", progress, job_.keyed[0],
             job_.spec.rule.optimizer.histories(), session_);
  snapshot_at_ = now.iteration;
  return last_snapshot_ = stem + ".solverstate";
}

void Solver::after_fault(Error& error) {
  if (error.code == Code::device_fault) return advise_after_crash(error);
  if (error.code == Code::io_error) {
    if (!last_snapshot_.empty()) error.state = cat("the last whole snapshot is ", last_snapshot_);
    return;
  }
  try {
    const char* untouched = error.phase == "test" ? "" : "no update used this batch; ";
    error.state = clock().iteration == 0 ? "nothing had been trained yet"
                                         : cat(untouched, "saved ", snapshot());
  } catch (const Error& second) {
    error.state = "the weights could not be saved: " + second.message;
  }
}

void Solver::advise_after_crash(Report& report) const {
  const std::string resume = last_snapshot_.empty() ? "" : " --snapshot " + last_snapshot_;
  report.state = cat(last_snapshot_.empty() ? "there is no snapshot yet"
                                            : "the work since the last snapshot is lost",
                     "; to find the cause, run\nmini_train --solver ", solver_file_, resume,
                     " --seed ", *job_.progress.seed, " --mode debug");
  if (!report.iteration) report.iteration = iteration_;
}

}  // namespace mini
