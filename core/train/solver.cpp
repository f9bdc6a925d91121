#include "core/train/solver.h"

#include <numeric>

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/engine/trace.h"
#include "core/model/summary.h"
#include "core/train/averages.h"
#include "core/train/course.h"
#include "core/train/fingerprint.h"

namespace mini {

namespace {

constexpr int64_t kRecentBatches = 64;  // which the plan's ring of losses holds

// By the name of its layer, which stays when other layers come and go.
std::vector<std::pair<std::string, const Buffer*>> carried_buffers(const Plan& plan) {
  std::vector<std::pair<std::string, const Buffer*>> all;
  std::map<std::string, int> uses;
  for (const Buffer& buffer : plan.buffers) {
    if (!buffer.is_carried()) continue;
    const std::string name =
        cat(buffer.key.substr(0, buffer.key.find('/')), '/', buffer.content.name);
    all.emplace_back(name + std::string(uses[name]++, '+'), &buffer);
  }
  return all;
}

}  // namespace

Solver::Solver(TrainingRequest request, Trace* trace, Ranks& ranks) : ranks_(ranks), trace_(trace) {
  request.turn = ranks.turn();
  const uint64_t seed = request.default_seed.value_or(request.settings.seed_or_default());
  request.default_seed = std::stoull(ranks.gather(std::to_string(seed))[0]);
  ranks.together([&] {
    setup_.emplace(request);
    files_.emplace(Snapshots(setup_->spec.snapshot_prefix, setup_->spec.snapshot_format),
                   setup_->inputs, setup_->spec.keep_snapshots);
    if (request.trains && ranks.leads()) files_->lock();
    if (setup_->job) examiner_.emplace(*setup_, request.one_batch);
    device_state_.emplace(setup_->settings, ranks);
  });
  require_same_job(*setup_, *device_state_);
  if (ranks.collective()) {
    const auto varies = [](const Net& net) { return net.varies(); };
    device_state_->connect(std::any_of(setup_->nets.begin(), setup_->nets.end(), varies));
  }
  ranks.together([&] { set_up(); });
  if (ranks.collective()) train().rehearse(true);
}

void Solver::set_up() {
  progress_ = setup_->progress;
  iteration_ = progress_.iteration;
  last_snapshot_ = setup_->resumed_from;

  std::vector<const BatchRunner*> all;
  for (int i = 0; i < std::ssize(setup_->nets); ++i) {
    PlanRequest request = setup_->plan_request(i);
    request.collective = i == 0 && ranks_.collective();
    all.push_back(
        runners_
            .emplace_back(std::make_unique<BatchRunner>(*device_state_, setup_->nets[i], request))
            .get());
    if (i > 0 && setup_->test_sizes[i - 1].records)
      runners_[i]->inputs().end_at(*setup_->test_sizes[i - 1].records);
  }
  log_start();
  take_course();
  reserve_memory(*device_state_, all);
  setup_->parameters.initialise(*device_state_);
  start_averages(*setup_, *device_state_);
  if (!progress_.first_weight) progress_.first_weight = largest_weight();
  device_state_->put(
      clock_address(),
      Clock{.iteration = iteration_, .drops = static_cast<int32_t>(progress_.patience.drops)});
  train().seek(first_smoothed_ = iteration_ * setup_->spec.rule.iter_size);
  const LossScale scale =
      std::exchange(progress_.loss_scale, {}).value_or(LossScale{.since = iteration_});
  if (train().plan().loss_scale) scale_loss(scale);
  progress_.carried.clear();
  for (const auto& runner : runners_) {
    restore_carried_state(*runner);
    if (trace_ != nullptr) trace_->watch(*runner);
    runner->rehearse();
  }
  if (examiner_) examiner_->begin(train());
  throw_denied_warnings();
}

void Solver::take_course() {
  const Course before = std::exchange(progress_.course, course_of(*setup_, *device_state_));
  if (!progress_.run) progress_.run = run_identity(*setup_, progress_.course);
  if (setup_->resumed_from.empty()) return;
  for (const Node& node : setup_->nets[0].nodes) {
    if (!node.batches) continue;
    log_warning({Code::resume_differs,
                 cat("Layer ", node.spec.name,
                     " starts again from its first batch: no snapshot holds its place")});
  }
  if (before.empty())
    return log_info(
        "The state does not say how it was trained, so a change of the solver or the net would go "
        "unnoticed");
  if (const std::vector<std::string> changes = changes_between(before, progress_.course);
      !changes.empty())
    log_warning({Code::resume_differs,
                 "The run does not go on exactly as it would have: " + abridged(changes)});
}

void Solver::restore_carried_state(const BatchRunner& runner) {
  const Arrays& saved = setup_->progress.carried;
  for (const auto& [name, buffer] : carried_buffers(runner.plan())) {
    const auto found =
        saved.find(saved.contains(name) ? name : buffer->key);  // as version 2 has it
    if (found != saved.end() && found->second.shape == buffer->format.shape) {
      device_state_->write(buffer->key, buffer->format, progress_.carried[name] = found->second);
    } else if (found != saved.end() || (iteration_ > 0 && &runner == &train())) {
      log_warning({Code::resume_differs, cat("The state holds nothing that fits ",
                                             buffer->content.name, ", which starts from zero")});
    }
  }
}

float Solver::largest_weight() {
  const KeyedNet& keyed = setup_->keyed[0];
  float largest = 0;
  for (size_t id = 0; id < keyed.keys.size(); ++id) {
    if (!keyed.net->params[id].learns()) continue;
    std::vector<float> values(keyed.net->params[id].format.shape.count());
    const int64_t bytes = keyed.net->params[id].format.bytes();
    device_state_->device().copy(values.data(), device_state_->lasting(keyed.keys[id], bytes),
                                 bytes);
    for (const float value : values) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

void Solver::log_start() {
  log_info(cat("Running on ", device_state_->describe(), ", seed ", *progress_.seed));
  if (ranks_.collective()) {
    log_info(cat("The job has ", counted(ranks_.size(), "rank"), ", and sums gradients with ",
                 device_state_->collective()->name()));
  }
  log_summary(setup_->nets[0], train().plan());
  for (size_t i = 1; i < runners_.size(); ++i)
    log_info(headline(setup_->nets[i], runners_[i]->plan()));
  for (const std::string& note : setup_->notes) log_info(note);
  for (const Report& warning : setup_->warnings) log_warning(warning);
}

// An overflow shuts the gate like any fault. The iterations from there on are done again with half
// the scale, so none is skipped. What is still not finite at a scale of 1 is a fault of the run.
void Solver::reach(int64_t iteration, bool wait) {
  std::optional<LossScale> before;
  for (;;) {
    try {
      while (iteration_ < iteration) enqueue();
      if (wait || before) train().drain();
      return;
    } catch (const Error& own) {
      if (!progress_.loss_scale || is_fatal(own) || own.denied) throw;
      Error fault = *ranks_.agree(own);
      if (!train().may_overflow(fault)) {
        if (before) scale_loss(*before);
        throw std::move(fault);
      }
    }
    if (!before) before = progress_.loss_scale;
    const int64_t first_smoothed = first_smoothed_;
    recover(false);
    first_smoothed_ = first_smoothed;
    scale_loss({progress_.loss_scale->value / 2, iteration_});
  }
}

void Solver::scale_loss(const LossScale& scale) {
  before_tests_.loss_scale = progress_.loss_scale = scale;
  Clock now = clock();
  now.loss_scale = scale.value;
  device_state_->put(clock_address(), now);
  train().scale_loss(scale.value);
}

void Solver::enqueue() {
  if (progress_.loss_scale && train().loss_scale() != progress_.loss_scale->value)
    scale_loss(*progress_.loss_scale);
  if (progress_.loss_scale && progress_.loss_scale->may_grow(iteration_)) {
    train().drain();
    scale_loss({2 * progress_.loss_scale->value, iteration_});
  }
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  Observer* probe = examiner_ ? examiner_->probe_for(iteration_) : nullptr;
  for (int64_t left = setup_->spec.rule.iter_size; left > 0; --left)
    train().run(left == 1, left == 1 ? probe : nullptr);
  ++iteration_;
  if (probe != nullptr) {
    train().drain();
    examiner_->read(iteration_ - 1, mean_loss(kRecentBatches));
  }
  if (progress_.first_loss) return;
  train().drain();
  before_tests_.first_loss = progress_.first_loss = smoothed_loss();
}

void Solver::recover(bool skip) {
  Clock now = clock();
  now.iteration += skip ? 1 : 0;
  device_state_->put(clock_address(), now);
  iteration_ = now.iteration;
  train().seek(first_smoothed_ = iteration_ * setup_->spec.rule.iter_size);
  if (device_state_->captures_collectives()) train().capture_again();
}

bool Solver::has_batches() {
  for (int64_t i = 0; i < setup_->spec.rule.iter_size; ++i) {
    if (!train().inputs().has(train().batch() + i)) return false;
  }
  return true;
}

void Solver::distrust_weights() {
  Clock now = clock();
  now.calm = 0;
  device_state_->put(clock_address(), now);
  weights_written_ = true;
}

void Solver::probe() {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  if (progress_.loss_scale) train().scale_loss(1);  // its gradients go unused
  ranks_.together([&] {
    for (int64_t i = 0; i < setup_->spec.rule.iter_size; ++i) train().run();
    train().drain();
  });
}

std::optional<TestResult> Solver::test(int number, const std::function<bool()>& go_on) {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  if (std::exchange(tested_at_, iteration_) != iteration_) before_tests_ = progress_;
  BatchRunner& runner = test_runner(number);
  const TestSize& size = setup_->test_sizes[number];
  int64_t& position = progress_.test_batches[number];
  const bool whole = size.records || size.batches == TestSize::kUntilTheEnd;
  if (whole) position = 0;
  runner.inputs().restart();
  std::optional<TestResult> result;
  Examiner* examiner = number == 0 && examiner_ ? &*examiner_ : nullptr;
  const bool has_losses = train().batch() > first_smoothed_;
  const float training_loss =
      examiner != nullptr && has_losses ? mean_loss(kRecentBatches) : INFINITY;
  if (examiner != nullptr) examiner->begin_test(iteration_);
  try {
    result =
        run_test(runner, setup_->nets[number + 1], position, size, [&](const Scorecard& so_far) {
          if (examiner != nullptr) examiner->see_batch(runner, so_far);
          return go_on();
        });
  } catch (Error& error) {
    error.iteration = iteration_;
    if (!is_fatal(error)) runner.seek(0);
    throw;
  }
  if (!result) return result;
  if (examiner != nullptr) examiner->end_test(result->scorecard, training_loss);
  position += size.batches;
  remember_carried_state(runner, progress_);
  if (number == 0) take_stock(*result);
  return result;
}

void Solver::take_stock(const TestResult& result) {
  const SolverSpec& spec = setup_->spec;
  Metric measure{"test loss", result.total_loss(), true};
  for (const Metric& number : result.numbers()) {
    if (number.name == setup_->keep_best) measure = number;
  }
  Patience& patience = progress_.patience;
  if (spec.stop_patience + spec.plateau_patience > 0 &&
      patience.see(measure, iteration_, spec.plateau_patience)) {
    Clock now = clock();
    now.drops = static_cast<int32_t>(patience.drops);
    device_state_->put(clock_address(), now);
    log_info(cat("No better ", measure.name, " for ", counted(spec.plateau_patience, "test"),
                 ": the rate is now ", spec.rule.schedule.of_policy(iteration_, patience.drops)));
  }
  if (!setup_->keep_best) return;
  claim_files();
  ranks_.together([&] {
    if (ranks_.leads()) keep_if_best(measure);
  });
}

void Solver::keep_if_best(const Metric& measure) {
  const BestScore now{measure.name, static_cast<float>(measure.value), iteration_, progress_.run};
  const bool comparable = best_ && best_->output == now.output;
  if (comparable &&
      (measure.lower_is_better ? now.value >= best_->value : now.value <= best_->value))
    return;
  best_ = now;
  const std::string path = files_->names().best_weights();
  log_info(cat("The best ", now.output, " so far: saving ", path));
  files_->save_best(
      weights_file_bytes(path, setup_->averaged(0), *device_state_, {setup_->recipe, best_}));
}

void Solver::remember_carried_state(const BatchRunner& runner, Progress& progress) {
  for (const auto& [name, buffer] : carried_buffers(runner.plan()))
    progress.carried[name] = device_state_->read(buffer->key, buffer->format);
}

void Solver::claim_files() {
  if (claimed_) return;
  ranks_.together([&] {
    if (!ranks_.leads()) return;
    Progress start = progress_;
    start.iteration = setup_->progress.iteration;
    files_->claim(start, setup_->resumed_from);
    best_ = WeightsNotes::read(files_->names().best_weights()).best;
    if (best_ && (setup_->resumed_from.empty() || best_->run.value_or(*start.run) != start.run))
      best_.reset();
  });
  if (ranks_.gather(
          files_->holds(setup_->resumed_from, setup_->progress.iteration) ? "yes" : "")[0] == "yes")
    snapshot_at_ = setup_->progress.iteration;
  claimed_ = true;
}

void Solver::snapshot(bool after_fault) {
  claim_files();
  const int64_t iteration = clock().iteration;
  if (!std::exchange(weights_written_, false) && iteration == snapshot_at_) return;
  constexpr float kMostLossGrowth = 10;
  constexpr float kMostWeightGrowth = 100;
  const auto limit = [](std::optional<float> first) {
    return std::max(std::abs(first.value_or(0)), 1.0F);
  };
  if (!after_fault && train().batch() > first_smoothed_)
    progress_.healthy = smoothed_loss() <= kMostLossGrowth * limit(progress_.first_loss);
  const Snapshots& names = files_->names();
  ranks_.together([&] {
    if (!ranks_.leads()) return;
    Progress progress = tested_at_ == iteration ? before_tests_ : progress_;
    progress.iteration = iteration;
    progress.healthy =
        progress_.healthy && largest_weight() <= kMostWeightGrowth * limit(progress_.first_weight);
    remember_carried_state(train(), progress);
    remember_trained_weights(*setup_, *device_state_, progress);
    std::string weights = weights_file_bytes(names.weights(iteration), setup_->averaged(0),
                                             *device_state_, {setup_->recipe});
    progress.weights_checksum = checksum_of(weights);
    std::string state = state_file_bytes(names.state(iteration), names.weights(iteration), progress,
                                         setup_->keyed[0], setup_->spec.rule, *device_state_);
    const auto checksum = checksum_of(state);
    if (std::exchange(saved_state_, checksum) == checksum && iteration == snapshot_at_) return;
    files_->save_snapshot(iteration, std::move(weights), std::move(state), !after_fault);
  });
  snapshot_at_ = iteration;
  last_snapshot_ = names.state(iteration);
}

void Solver::settle_files() {
  ranks_.together([&] { files_->settle(); });
}

std::vector<float> Solver::recent_losses(int64_t most) {
  const Operand& operand = train().plan().losses;
  const std::vector<float> ring = train().read(operand, operand.format.shape).values;
  const int64_t end = train().batch();
  std::vector<float> losses;
  for (int64_t pass = std::max(end - most, first_smoothed_); pass < end; ++pass)
    losses.push_back(ring[pass % std::ssize(ring)]);
  return losses;
}

float Solver::mean_loss(int64_t batches) {
  const std::vector<float> losses = recent_losses(batches);
  double sum = std::accumulate(losses.begin(), losses.end(), 0.0);
  ranks_.sum(std::span(&sum, 1));
  return static_cast<float>(sum / static_cast<double>(std::ssize(losses) * ranks_.size()));
}

float Solver::smoothed_loss() {
  return mean_loss(setup_->spec.rule.iter_size * setup_->spec.rule.average_loss);
}

void Solver::explain(Error& error) {
  if (!examiner_ || error.code != Code::non_finite || error.phase != "train") return;
  float highest = 0;
  for (const float loss : recent_losses(kRecentBatches)) {
    if (is_finite(loss)) highest = std::max(highest, loss);
  }
  examiner_->history().explain_divergence(error, highest);
}

// Only scalars are sure to have one shape on every rank. The others are this rank's own.
std::vector<Array> Solver::outputs() {
  std::vector<Array> all;
  for (const int id : train().net().outputs) {
    Array& output = all.emplace_back(train().value(id));
    if (output.shape.rank() > 0) continue;
    ranks_.sum(output.values);
    output.values[0] /= static_cast<float>(ranks_.size());
  }
  return all;
}

// Not through the executor, whose arena may be what did not fit.
void* Solver::clock_address() {
  const Plan& plan = train().plan();
  return device_state_->lasting(plan.buffers[plan.clock.buffer].key, sizeof(Clock));
}

Clock Solver::clock() { return device_state_->fetch<Clock>(clock_address()); }

}  // namespace mini
