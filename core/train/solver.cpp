#include "core/train/solver.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/fingerprint.h"
#include "core/train/summary.h"
#include "core/train/trace.h"

namespace mini {

Solver::Solver(JobRequest request, Trace* trace, Ranks& ranks) : ranks_(ranks), trace_(trace) {
  request.turn = ranks.turn();
  const uint64_t seed = request.default_seed.value_or(request.settings.seed_or_default());
  request.default_seed = std::stoull(ranks.gather(std::to_string(seed))[0]);
  ranks.together([&] {
    job_.emplace(request);
    session_.emplace(job_->settings, ranks);
  });
  require_same_job(*job_, *session_);
  if (ranks.collective()) {
    const auto varies = [](const Net& net) { return net.varies(); };
    session_->connect(std::any_of(job_->nets.begin(), job_->nets.end(), varies));
  }
  ranks.together([&] { set_up(); });
  if (ranks.collective()) train().rehearse(true);
}

void Solver::set_up() {
  progress_ = job_->progress;
  iteration_ = progress_.iteration;
  last_snapshot_ = job_->resumed_from;
  if (iteration_ > 0 && job_->best_output)
    best_ = read_best_score(Snapshots(job_->spec.snapshot_prefix).best_weights());

  std::vector<const Runner*> all;
  for (int i = 0; i < std::ssize(job_->nets); ++i) {
    PlanRequest request = job_->plan_request(i);
    request.collective = i == 0 && ranks_.collective();
    all.push_back(
        runners_.emplace_back(std::make_unique<Runner>(*session_, job_->nets[i], request)).get());
    if (i > 0 && job_->test_sizes[i - 1].records)
      runners_[i]->supply().end_at(*job_->test_sizes[i - 1].records);
  }
  log_start();

  reserve_memory(*session_, all);
  job_->parameters.initialise(*session_);
  session_->put(clock_address(), Clock{.iteration = iteration_, .rate_step = progress_.rate_step});
  train().seek(first_smoothed_ = iteration_ * job_->spec.rule.iter_size);
  for (const auto& runner : runners_) {
    for (const Buffer& buffer : runner->plan().buffers) {
      const auto saved = progress_.carried.find(buffer.key);
      if (saved != progress_.carried.end() && saved->second.shape == buffer.format.shape)
        session_->write(buffer.key, buffer.format, saved->second);
    }
    if (trace_ != nullptr) trace_->watch(*runner);
    runner->rehearse();
  }
}

void Solver::log_start() {
  log_info(cat("Running on ", session_->describe(), ", seed ", *progress_.seed));
  if (ranks_.collective()) {
    log_info(cat("The job has ", counted(ranks_.size(), "rank"), ", and sums gradients with ",
                 session_->collective()->name()));
  }
  log_summary(job_->nets[0], train().plan());
  for (size_t i = 1; i < runners_.size(); ++i)
    log_info(headline(job_->nets[i], runners_[i]->plan()));
  for (const std::string& note : job_->notes) log_info(note);
  for (const std::string& warning : job_->warnings) log_warning(warning);
}

void Solver::step() {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  for (int64_t left = job_->spec.rule.iter_size; left > 0; --left) train().run(left == 1);
  ++iteration_;
}

void Solver::recover(bool skip) {
  Clock now = clock();
  now.iteration += skip ? 1 : 0;
  session_->put(clock_address(), now);
  iteration_ = now.iteration;
  train().seek(first_smoothed_ = iteration_ * job_->spec.rule.iter_size);
}

void Solver::probe() {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  ranks_.together([&] {
    for (int64_t i = 0; i < job_->spec.rule.iter_size; ++i) train().run();
    drain();
  });
}

std::optional<std::vector<Array>> Solver::test(int number, const std::function<bool()>& go_on) {
  if (trace_ != nullptr) trace_->set_iteration(iteration_);
  if (std::exchange(tested_at_, iteration_) != iteration_) before_tests_ = progress_;
  Runner& runner = *runners_[number + 1];
  const TestSize& size = job_->test_sizes[number];
  int64_t& position = progress_.test_batches[number];
  if (size.records) position = 0;
  std::optional<std::vector<Array>> means;
  try {
    means = mean_outputs(runner, job_->nets[number + 1], position, size, go_on);
  } catch (Error& error) {
    error.iteration = iteration_;
    if (!is_fatal(error)) runner.seek(0);
    throw;
  }
  if (!means) return means;
  position += size.batches;
  remember_carried_state(runner, progress_);
  if (number == 0 && job_->best_output) ranks_.together([&] { keep_if_best(*means); });
  return means;
}

void Solver::keep_if_best(const std::vector<Array>& means) {
  const Net& net = job_->nets[1];
  const Value& output = net.values[net.outputs[*job_->best_output]];
  const BestScore now{output.name, means[*job_->best_output].values[0], iteration_};
  const bool comparable = best_ && best_->output == now.output;
  if (comparable &&
      (output.loss_weight > 0 ? now.value >= best_->value : now.value <= best_->value))
    return;
  best_ = now;
  if (!ranks_.leads()) return;
  const std::string path = Snapshots(job_->spec.snapshot_prefix).best_weights();
  save_weights(path, job_->keyed[0], *session_, best_);
  log_info(cat("The best ", now.output, " so far: saved ", path));
}

void Solver::remember_carried_state(const Runner& runner, Progress& progress) {
  for (const Buffer& buffer : runner.plan().buffers) {
    if (buffer.is_carried())
      progress.carried[buffer.key] = session_->read(buffer.key, buffer.format);
  }
}

std::string Solver::snapshot() {
  const Clock now = clock();
  if (now.iteration == snapshot_at_) return last_snapshot_;
  const SolverSpec& spec = job_->spec;
  const Snapshots files(spec.snapshot_prefix);
  ranks_.together([&] {
    if (!ranks_.leads()) return;
    Progress progress = tested_at_ == now.iteration ? before_tests_ : progress_;
    progress.iteration = now.iteration;
    progress.rate_step = now.rate_step;
    remember_carried_state(train(), progress);
    const std::string weights = files.weights(now.iteration);
    log_info("Snapshotting to binary proto file " + weights);
    progress.weights_checksum = save_weights(weights, job_->keyed[0], *session_);
    log_info("Snapshotting solver state to binary proto file " + files.state(now.iteration));
    save_state(files.state(now.iteration), weights, progress, job_->keyed[0],
               spec.rule.optimizer.histories(), *session_);
    if (spec.keep_snapshots > 0) files.keep_last(spec.keep_snapshots, now.iteration);
  });
  snapshot_at_ = now.iteration;
  return last_snapshot_ = files.state(now.iteration);
}

float Solver::smoothed_loss() {
  const Operand& ring = train().plan().losses;
  const std::vector<float> losses = train().read(ring, ring.format.shape).values;
  const int64_t end = train().batch();
  const int64_t count = std::min(std::ssize(losses), end - first_smoothed_);
  double sum = 0;
  for (int64_t pass = end - count; pass < end; ++pass) sum += losses[pass % std::ssize(losses)];
  ranks_.sum(std::span(&sum, 1));
  return static_cast<float>(sum / static_cast<double>(count * ranks_.size()));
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
  return session_->lasting(plan.buffers[plan.clock.buffer].key, sizeof(Clock));
}

Clock Solver::clock() { return session_->fetch<Clock>(clock_address()); }

}  // namespace mini
