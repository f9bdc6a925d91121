#include <chrono>

#include "core/api/live_net.h"
#include "core/base/text.h"
#include "core/train/run_training.h"

namespace mini {
namespace {

void require_count(const Net& net, int64_t given, int64_t needed, const char* option,
                   const char* call) {
  if (given == needed || (given == 0 && net.inputs().empty())) return;
  refuse_call(cat(option, " is ", needed, ", and ", call, "() was given ", given),
              "give one set of inputs for each batch of the iteration");
}

void require_test(const TrainingSetup& setup, int number) {
  if (number >= 0 && number < std::ssize(setup.test_sizes)) return;
  refuse_call(cat("there is no test net ", number),
              "give the solver a test_interval, and test_whole_set or test_iter; in C++, start the "
              "Trainer with {.tests = true}");
}

// Until the result goes, the runner's inputs are drawn from `batches`.
std::shared_ptr<void> fed_from(BatchRunner& runner, Batches batches) {
  const Net& net = runner.net();
  if (net.inputs().empty() == static_cast<bool>(batches)) {
    refuse_call(
        batches ? cat("the ", name_of(net.phase), " net reads its own data, and was given data too")
                : cat("nothing fills the inputs of the ", name_of(net.phase), " net"),
        batches ? "give none, or put an Input layer in place of its data layer"
                : cat("give ", net.phase == Phase::test ? "test " : "", "data for ",
                      join(net.input_names())));
  }
  runner.inputs().draw(std::move(batches));
  return {nullptr, [&runner](void*) { runner.inputs().draw({}); }};
}

Arrays by_name(const TestResult& result) {
  Arrays named;
  for (size_t i = 0; i < result.means.size(); ++i)
    named[result.net->values[result.net->outputs[i]].name] = result.means[i];
  for (const Metric& metric : result.scorecard.metrics())
    named[metric.name] = {{}, {static_cast<float>(metric.value)}};
  return named;
}

}  // namespace

Trainer::Trainer(const std::string& solver, const Start& start, const Settings& settings)
    : LiveNet(settings) {
  this->start(solver, {}, start, settings);
}

Trainer::Trainer(const Options& solver, const Start& start, const Settings& settings)
    : LiveNet(settings) {
  this->start("", solver, start, settings);
}

void Trainer::start(const std::string& path, const Options& solver, const Start& start,
                    const Settings& settings) {
  Solver& made = parts_->solver.emplace(TrainingRequest{.solver = path,
                                                        .weights = start.weights,
                                                        .snapshot = start.snapshot,
                                                        .settings = settings,
                                                        .net = start.net,
                                                        .own_solver = solver,
                                                        .with_tests = start.tests,
                                                        .trains = false,
                                                        .reinit_changed = start.reinit_changed,
                                                        .overrides = start.set,
                                                        .frozen = start.freeze});
  parts_->arrays.emplace(made.setup().keyed[0], made.device_state(), true);
}

void Trainer::fit(const Fit& how) {
  const auto on_device = parts_->enter();
  Solver& solver = *parts_->solver;
  const TrainingSetup& setup = solver.setup();
  setup.require_trainable();
  if (!how.test_data.empty()) require_test(setup, static_cast<int>(how.test_data.size()) - 1);
  std::vector<std::shared_ptr<void>> drawn = {fed_from(solver.train(), how.data)};
  for (int i = 0; i < std::ssize(setup.test_sizes); ++i)
    drawn.push_back(fed_from(solver.test_runner(i),
                             i < std::ssize(how.test_data) ? how.test_data[i] : nullptr));
  if (iteration() >= max_iter()) {
    return log_warning({Code::nothing_to_train,
                        cat("There is nothing left to train: max_iter is ", max_iter()),
                        "raise it, and resume from the last snapshot"});
  }

  // The program's functions may have used another net, or written to a view.
  const auto come_back = [&] {
    parts_->enter();
    if (parts_->lent) solver.distrust_weights();
  };
  using Time = std::chrono::steady_clock;
  Time::time_point told;
  TrainingOptions options{.max_skips = how.max_skips, .metrics = how.metrics};
  options.poll = [&] {
    const bool stops = how.must_stop && how.must_stop();
    parts_->warnings->listen();
    return stops ? Request::stop : Request::none;
  };
  options.after_step = [&] {
    const std::chrono::duration<double> since = Time::now() - told;
    if (iteration() < max_iter() && (!how.on_step || since.count() < how.seconds_between_steps))
      return;
    solver.drain();
    told = Time::now();
    parts_->arrays->collect(solver.train());
    if (how.on_step) how.on_step(solver.smoothed_loss());
    come_back();
  };
  options.after_test = [&](int number, const TestResult& result) {
    if (how.on_test) how.on_test(number, by_name(result));
    come_back();
  };
  come_back();
  try {
    run_training(solver, options);
  } catch (const Error& error) {
    if (!is_fatal(error)) solver.recover(false);
    throw;
  }
  if (solver.train().batch() != iteration() * iter_size()) solver.recover(false);  // the last loss
}

float Trainer::step(std::vector<Arrays> batches) {
  std::vector<InputBatch> views;
  for (Arrays& arrays : batches) views.push_back(batch_of(std::move(arrays)));
  return step_from(std::move(views));
}

float Trainer::step_from(std::vector<InputBatch> batches) {
  const auto on_device = parts_->enter();
  Solver& solver = *parts_->solver;
  throw_denied_warnings();  // of the step before, so that a step which throws has changed nothing
  require_count(parts_->net(), std::ssize(batches), iter_size(), "iter_size", "step");
  const std::shared_ptr<void> let_go(nullptr, [&](void*) { solver.train().inputs().draw({}); });
  solver.train().inputs().give(std::move(batches));
  if (parts_->lent) solver.distrust_weights();
  try {
    solver.step();
    solver.drain();
  } catch (Error& error) {
    solver.explain(error);
    if (!is_fatal(error)) solver.recover(false);
    throw;
  }
  parts_->arrays->collect(solver.train());
  return solver.smoothed_loss();
}

void Trainer::skip() {
  const auto on_device = parts_->enter();
  parts_->solver->recover(true);
}

int64_t Trainer::iteration() const { return parts_->solver->iteration(); }
int64_t Trainer::max_iter() const { return parts_->solver->setup().spec.max_iter; }
int64_t Trainer::iter_size() const { return parts_->solver->setup().spec.rule.iter_size; }
uint64_t Trainer::seed() const { return *parts_->solver->setup().progress.seed; }

float Trainer::rate() const {
  const auto on_device = parts_->enter();
  return parts_->solver->clock().last_rate;
}

Arrays Trainer::test(std::vector<Arrays> batches, int number) {
  const TrainingSetup& setup = parts_->solver->setup();
  require_test(setup, number);
  if (const int64_t needed = setup.test_sizes[number].batches; needed != TestSize::kUntilTheEnd)
    require_count(setup.nets[number + 1], std::ssize(batches), needed, "test_iter", "test");
  if (batches.empty()) return test_from({}, number);
  return test_from(
      [&](int64_t i) -> std::optional<InputBatch> {
        if (i == std::ssize(batches)) return std::nullopt;
        return batch_of(std::move(batches[i]));
      },
      number);
}

Arrays Trainer::test_from(Batches batches, int number) {
  const auto on_device = parts_->enter();
  Solver& solver = *parts_->solver;
  require_test(solver.setup(), number);
  const auto drawn = fed_from(solver.test_runner(number), std::move(batches));
  const TestResult result = solver.test(number, [] { return true; }).value();
  throw_denied_warnings();
  return by_name(result);
}

NamedShapes Trainer::test_inputs(int number) const {
  require_test(parts_->solver->setup(), number);
  return inputs_of(parts_->solver->setup().nets[number + 1]);
}

std::string Trainer::save() {
  const auto on_device = parts_->enter();
  if (parts_->lent) parts_->solver->distrust_weights();
  parts_->solver->snapshot();
  parts_->solver->settle_files();
  return parts_->solver->last_snapshot();
}

}  // namespace mini
