#include "core/train/training_log.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/model/summary.h"

namespace mini {
namespace {

void log_outputs(const char* kind, const std::vector<std::string>& lines) {
  for (size_t i = 0; i < lines.size(); ++i)
    log_info(cat("    ", kind, " net output #", i, ": ", lines[i]));
}

std::vector<std::string> scores_of(const TrainingSetup& setup) {
  std::vector<std::string> names;
  for (const Net& net : setup.nets) {
    for (const int id : net.outputs) {
      if (net.values[id].loss_weight == 0) names.push_back(net.values[id].name);
    }
  }
  for (size_t i = 1; i < setup.nets.size(); ++i) {
    for (const Metric& metric : Scorecard(setup.nets[i]).metrics()) names.push_back(metric.name);
  }
  return names;
}

}  // namespace

TrainingLog::TrainingLog(const TrainingSetup& setup, int64_t start, int64_t images_per_iteration,
                         bool progress_line, bool metrics)
    : setup_(setup),
      progress_line_(progress_line),
      pace_({start}, setup.spec.max_iter, images_per_iteration),
      displayed_{start} {
  if (metrics && (setup.spec.display > 0 || !setup.spec.tests.empty()))
    metrics_.emplace(setup.spec.snapshot_prefix, start, scores_of(setup));
}

TrainingLog::~TrainingLog() {
  if (progress_line_) show_status("");
}

double TrainingLog::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

// Each glance drains the device's queue, so without a line to show they are rare.
bool TrainingLog::wants_glance() const {
  return progress_line_ ? seconds() - glanced_ > 0.25 : !hinted_ && seconds() - glanced_ > 10;
}

void TrainingLog::glance(int64_t done, float loss, double seconds_waited) {
  pace_.note({done, glanced_ = seconds(), seconds_waited});
  if (progress_line_) show_status(pace_.line(loss));
  if (pace_.percent_starved() == 0 || std::exchange(hinted_, true)) return;
  log_warning({Code::slow_setup,
               cat("Training waits for data ", pace_.percent_starved(),
                   "% of the time: store smaller images (mini_data --size), use a local disk, or "
                   "give the job more cores")});
}

void TrainingLog::trained(int64_t iteration, float loss, float rate,
                          const std::vector<Array>& outputs) {
  if (metrics_) metrics_->add(iteration, "train", kRate, rate);
  keep(iteration, "train", setup_.nets[0], loss, outputs);
  if (progress_line_) return;
  const Moment before = std::exchange(displayed_, {iteration, seconds()});
  const double took = displayed_.seconds - before.seconds;
  log_info(cat("Iteration ", iteration, " (",
               static_cast<double>(iteration - before.iteration) / took, " iter/s, ", took, "s/",
               setup_.spec.display, " iters), loss = ", loss));
  log_outputs("Train", output_lines(setup_.nets[0], outputs));
  log_info(cat("Iteration ", iteration, ", lr = ", rate));
}

void TrainingLog::testing(int64_t iteration, int test) {
  test_began_ = seconds();
  const std::string line = cat("Iteration ", iteration, ", Testing net (#", test, ')');
  progress_line_ ? show_status(line) : log_info(line);
}

void TrainingLog::tested(int64_t iteration, int test, const TestResult& result) {
  pace_.pause(seconds() - test_began_);
  const std::string phase = test == 0 ? "test" : cat("test", test);
  keep(iteration, phase, *result.net, result.total_loss(), result.means,
       result.scorecard.metrics());
  if (progress_line_) {
    std::vector<std::string> numbers;
    for (const Metric& number : result.numbers())
      numbers.push_back(cat(number.name, ' ', number.value));
    return log_info(cat("Iteration ", iteration, ", ", phase, ": ", join(numbers)));
  }
  if (setup_.spec.test_compute_loss) log_info(cat("Test loss: ", result.total_loss()));
  log_outputs("Test", output_lines(*result.net, result.means));
  for (const Metric& metric : result.scorecard.metrics())
    log_info(cat("    Test metric: ", metric.name, " = ", metric.value));
}

void TrainingLog::keep(int64_t iteration, const std::string& phase, const Net& net, double loss,
                       const std::vector<Array>& outputs, const std::vector<Metric>& metrics) {
  if (!metrics_) return;
  metrics_->add(iteration, phase, kTotalLoss, static_cast<float>(loss));
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].values.size() == 1)
      metrics_->add(iteration, phase, net.values[net.outputs[k]].name, outputs[k].values[0]);
  }
  for (const Metric& metric : metrics)
    metrics_->add(iteration, phase, metric.name, static_cast<float>(metric.value));
  metrics_->flush();
}

}  // namespace mini
