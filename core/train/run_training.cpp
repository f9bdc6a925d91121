#include "core/train/run_training.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/problems.h"
#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/train/run_report.h"
#include "core/train/training_log.h"

namespace mini {
namespace {

using Time = std::chrono::steady_clock;

bool due(int64_t iteration, int64_t interval) { return interval > 0 && iteration % interval == 0; }

// A kernel's own bug would not go away with the batch.
bool lies_in_the_batch(const Report& fault) {
  return fault.phase == "train" && kind_of(fault.code) == CodeKind::data;
}

int64_t images_per_iteration(Solver& solver) {
  const Shape& first = solver.setup().nets[0].values.at(0).shape;
  return (first.rank() > 0 ? first[0] : 1) * solver.setup().spec.rule.iter_size *
         solver.device_state().ranks().size();
}

class Training {
 public:
  Training(Solver& solver, const TrainingOptions& options)
      : solver_(solver),
        options_(options),
        spec_(solver.setup().spec),
        ranks_(solver.device_state().ranks()),
        log_(solver.setup(), solver.iteration(), images_per_iteration(solver),
             options.progress_line && ranks_.leads(), options.metrics && ranks_.leads()) {
    if (options.metrics && ranks_.leads() && solver.examiner() != nullptr)
      report_.emplace(solver, log_.curves());
  }

  void run() {
    const CrashAdvice advice([this](Report& report) { advise_after_crash(report); });
    const std::string& name = solver_.setup().nets[0].name;
    log_info("Solving " + (name.empty() ? spec_.train->prototxt.where().file : name));
    try {
      bool over = false;
      while (!over) over = skipping([&] { return iterate(); });
      if (!stopped_) finish();
    } catch (Error& error) {
      solver_.explain(error);
      save_after(error);
      log_warnings_again();
      if (report_)
        report_->write(cat("Stopped at iteration ", error.iteration.value_or(solver_.iteration())),
                       &error);
      throw;
    } catch (const std::exception&) {
      Error error = current_error();
      if (ranks_.size() > 1) throw;  // the others would not join a snapshot
      save_after(error);
      throw std::move(error);
    }
    solver_.settle_files();
    if (report_)
      report_->write(cat(stopped_ ? "Stopped" : "Finished", " at iteration ", solver_.iteration()));
    log_warnings_again();
    log_info(stopped_ ? "Optimization stopped early." : "Optimization Done.");
  }

 private:
  // Faults surface some calls after their batch, so `work` may have got ahead of the one to skip.
  bool skipping(const std::function<bool()>& work) {
    try {
      return work();
    } catch (const Error& own) {
      if (is_fatal(own) || own.denied) throw;
      Error fault = *ranks_.agree(own);
      if (!lies_in_the_batch(fault) || options_.max_skips == 0) throw std::move(fault);
      if (++skips_ > options_.max_skips) {
        fault.help += cat("\n--max-skips allows ", options_.max_skips, ", and this is one more");
        throw std::move(fault);
      }
      fault.state =
          cat("no update used this batch; skip ", skips_, " of at most ", options_.max_skips);
      const std::string text = fault.text();
      log_warning(
          {Code::data_skipped, "Skipping an iteration: " + text.substr(0, text.size() - 1)});
    }
    solver_.recover(true);
    if (due(solver_.iteration(), spec_.snapshot_interval)) solver_.snapshot();
    has_loss_ = false;
    return false;
  }

  // Until the end or a stop; then true.
  bool iterate() {
    while (solver_.iteration() < options_.stop_at.value_or(spec_.max_iter)) {
      attend();
      if (stopped_) return true;
      const int64_t iteration = solver_.iteration();
      if (due(iteration, spec_.test_interval) && (iteration > 0 || spec_.test_initialization) &&
          !test())
        continue;
      if (is_out_of_patience()) return true;
      if (options_.after_test && listen() == Request::stop) continue;
      if (!solver_.has_batches()) {
        log_warning({Code::nothing_to_train,
                     cat("The data has ended at iteration ", iteration, " of ", spec_.max_iter),
                     "give data that can be read again for each epoch, or lower max_iter"});
        asked_ = Request::stop;
        attend();
        return true;
      }
      solver_.step();
      has_loss_ = true;
      if (due(iteration, spec_.display)) {
        solver_.drain();
        const float loss = solver_.smoothed_loss();
        log_.trained(iteration, loss, solver_.clock().last_rate, solver_.outputs());
      }
      if (due(iteration + 1, spec_.snapshot_interval)) {
        solver_.drain();
        solver_.snapshot();
      }
      if (options_.after_step) options_.after_step();
    }
    solver_.drain();
    stopped_ = options_.stop_at.has_value();
    if (stopped_) solver_.snapshot(true);
    return true;
  }

  bool is_out_of_patience() const {
    const Patience& patience = solver_.patience();
    return spec_.stop_patience > 0 && patience.stale_tests >= spec_.stop_patience &&
           patience.tested_at == solver_.iteration();
  }

  // A signal to the job reaches its ranks one by one, and should give one snapshot.
  Request listen() {
    const Request heard = options_.poll();
    if (heard == Request::snapshot && Time::now() < std::exchange(echoes_until_, {})) return asked_;
    return asked_ = std::max(asked_, heard);
  }

  // What any rank has been asked, all do.
  void attend() {
    listen();
    solver_.retry_files();
    if (report_) report_->write_if_due();
    std::array<float, 4> votes = {};  // for a glance, for each request, and for a denied warning
    if (warnings_ && warnings_->has_denied()) votes[3] = 1;
    if (asked_ != Request::none) votes[static_cast<int>(asked_)] = 1;
    if (has_loss_ && ranks_.leads() && log_.wants_glance()) votes[0] = 1;
    ranks_.sum(votes);
    if (votes == decltype(votes){}) return;
    const auto voted = [&](Request request) { return votes[static_cast<int>(request)] > 0; };
    solver_.drain();
    if (votes[3] > 0) ranks_.together(throw_denied_warnings);
    const bool unasked = std::exchange(asked_, Request::none) == Request::none;
    if (votes[0] > 0)
      log_.glance(solver_.iteration(), solver_.smoothed_loss(),
                  solver_.train().inputs().seconds_waited());
    stopped_ = voted(Request::stop);
    if (stopped_ || voted(Request::snapshot)) solver_.snapshot();
    if (voted(Request::snapshot) && unasked) echoes_until_ = Time::now() + std::chrono::seconds(2);
  }

  // False if it was given up for a stop: a scheduler's SIGTERM leaves no time for a long test.
  bool test() {
    solver_.drain();
    const auto go_on = [&] { return listen() < Request::stop; };
    for (int i = 0; i < std::ssize(spec_.tests); ++i) {
      log_.testing(solver_.iteration(), i);
      try {
        const std::optional<TestResult> result = solver_.test(i, go_on);
        if (!result) return false;
        log_.tested(solver_.iteration(), i, *result);
        if (options_.after_test) options_.after_test(i, *result);
      } catch (const Error& fault) {
        // With a variance of 0, each BatchNorm multiplies by 316, and sixteen of them overflow.
        if (fault.code != Code::non_finite || solver_.iteration() > 0 ||
            !solver_.setup().lacks_statistics)
          throw;
        log_warning(
            {Code::no_statistics,
             cat("The test before training has no result: batch norm has no statistics yet, and ",
                 fault.message)});
      }
    }
    return true;
  }

  void finish() {
    if (spec_.snapshot_after_train) solver_.snapshot();
    if (skips_ > 0)
      log_warning({Code::data_skipped, cat("Skipped ", counted(skips_, "iteration"))});
    if (is_out_of_patience()) {
      log_info(cat("No better ", solver_.patience().measure, " than ", solver_.patience().best,
                   " for ", counted(solver_.patience().stale_tests, "test"),
                   ": ending at iteration ", solver_.iteration()));
    } else {
      if (due(solver_.iteration(), spec_.display) && !solver_.train().inputs().is_drawing())
        log_last_loss();
      stopped_ = due(solver_.iteration(), spec_.test_interval) && !test();
    }
    if (stopped_) solver_.snapshot();
    ranks_.together(throw_denied_warnings);
  }

  void log_last_loss() {
    try {
      solver_.probe();
      log_info(cat("Iteration ", solver_.iteration(), ", loss = ", solver_.smoothed_loss()));
    } catch (const Error& fault) {
      if (!lies_in_the_batch(fault) || options_.max_skips == 0) throw;
      solver_.recover(false);
    }
  }

  void save_after(Error& error) {
    if (is_fatal(error)) return advise_after_crash(error);
    if (solver_.clock().iteration == 0) {
      error.state = "nothing had been trained yet";
      return;
    }
    if (error.denied) error.iteration = solver_.clock().iteration;  // that of the snapshot
    error.state = error.phase == "train" && !error.denied ? "no update used this batch; " : "";
    try {
      solver_.snapshot(true);
      solver_.settle_files();
      error.state += "saved " + solver_.last_snapshot();
    } catch (const Error& second) {
      error.state += cat(second.message, second.state.empty() ? "" : "; ", second.state);
    }
  }

  void advise_after_crash(Report& report) const {
    const std::string& last = solver_.last_snapshot();
    report.state =
        last.empty() ? "there is no snapshot yet" : "the work since the last snapshot is lost";
    if (!report.iteration) report.iteration = solver_.iteration();
    if (report.code == Code::rank_mismatch) return;
    if (ranks_.size() > 1) report.rank = ranks_.rank();
    report.state +=
        cat("; to find the cause, run\nmini_train --solver ", solver_.setup().prototxt.where().file,
            last.empty() ? "" : " --snapshot " + last, " --seed ", *solver_.setup().progress.seed,
            ranks_.size() > 1 ? cat(" --ranks ", ranks_.size()) : "", " --mode debug");
    if (!solver_.setup().overrides.empty()) report.state += "\nwith this run's --set flags";
  }

  Solver& solver_;
  const TrainingOptions& options_;
  const SolverSpec& spec_;
  Ranks& ranks_;
  TrainingLog log_;
  std::optional<RunReport> report_;
  std::shared_ptr<Warnings> warnings_ = Warnings::present();
  Request asked_ = Request::none;
  Time::time_point echoes_until_;
  int64_t skips_ = 0;
  bool has_loss_ = false;
  bool stopped_ = false;
};

}  // namespace

void run_training(Solver& solver, const TrainingOptions& options) {
  if (solver.iteration() > solver.setup().spec.max_iter) return;  // the job has said so
  solver.claim_files();
  Training(solver, options).run();
}

}  // namespace mini
