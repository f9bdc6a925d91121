#include "core/engine/batch_runner.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/base/fault.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/engine/audit_pass.h"
#include "core/plan/diagnosis.h"
#include "core/plan/memory_report.h"

namespace mini {
namespace {

constexpr const char* kBeyondFp16 = "\nfp16 holds nothing above 65504; --precision bf16 does";

volatile int64_t* as_alarm(const Memory& memory) {
  return reinterpret_cast<volatile int64_t*>(memory.get());
}

// Waits for each step, so that a kernel that kills the context is blamed, and not a later one.
class StepByStep : public Observer {
 public:
  explicit StepByStep(Executor& executor) : executor_(executor) {}

  void after(int step) override { executor_.wait_for(step); }

 private:
  Executor& executor_;
};

void at_start_up(const CompiledNet& compiled, const std::function<void()>& work) {
  try {
    work();
  } catch (Error& error) {
    error.phase = name_of(compiled.net->phase);
    // The plan fitted, and a workspace on top of it did not.
    if (error.code == Code::out_of_memory) {
      advise_on_memory(error, {compiled.net.get(), &compiled.plan},
                       static_cast<int64_t>(error.value.value_or(256 << 20)));
    }
    throw;
  }
}

std::set<int> fused_layers_blamed(const CompiledNet& compiled) {
  const int step = compiled.checker ? compiled.checker->blamed_step() : -1;
  return step < 0 ? std::set<int>{} : compiled.plan.steps[step].layers;
}

PlanRequest within_memory(PlanRequest request, const DeviceState& device_state) {
  request.memory = device_state.free_bytes();
  return request;
}

bool fuses_custom_layers(const Plan& plan) {
  return std::ranges::any_of(
      plan.nodes, [](const Node& node) { return node.formulas && !node.type->built_in; });
}

}  // namespace

BatchRunner::BatchRunner(DeviceState& device_state, const Net& net, PlanRequest request)
    : device_state_(device_state),
      request_(within_memory(std::move(request), device_state)),
      state_(device_state.state(request_.scope)),
      alarm_(device_state.device().allocate_pinned(2 * sizeof(int64_t))),
      inputs_(device_state, net, request_.turn, iter_size()),
      cache_(device_state, net, request_, device_state.settings().debug),
      current_(cache_.base()),
      audit_due_(plan().has_custom_steps() || fuses_custom_layers(plan())) {
  for (int slot = 0; slot < kBatchSlots; ++slot)
    done_.push_back(device_state.device().make_event());
  seek(0);
}

// The first faulty batch that the host has heard of, or -1.
int64_t BatchRunner::alarm() const { return *as_alarm(alarm_); }

// The one that the device was working on, however far the host had run ahead.
int64_t BatchRunner::lost_batch() const { return as_alarm(alarm_)[1]; }

void BatchRunner::shut_gate(int64_t batch) {
  PassState shut = fresh_state(batch);
  shut.faulty_batch = 0;
  device_state_.put(state_, shut);
}

PassState BatchRunner::fresh_state(int64_t batch) const {
  return {.batch = batch,
          .job_batch = request_.turn.of(batch),
          .ranks = request_.turn.ranks,
          .past = past_,
          .alarm = as_alarm(alarm_),
          .reached = as_alarm(alarm_) + 1};
}

void BatchRunner::seek(int64_t batch) {
  device_state_.put(state_, fresh_state(batch));
  *as_alarm(alarm_) = -1;
  as_alarm(alarm_)[1] = batch;
  inputs_.seek(batch);
  held_.reset();
  faulty_.reset();
  limping_ = false;
  batch_ = batch;
}

void BatchRunner::continue_after(int64_t tokens) {
  past_ = tokens;
  seek(batch_);
}

void BatchRunner::capture_again() {
  cache_.base()->executor.drop_graphs();
  rehearse(true);
}

void BatchRunner::rehearse(bool together) {
  if (audit_due_ && !net().inputs().empty()) return;  // the audit must come first, and needs inputs
  if (audit_due_ && !together) audit_as_due();
  if (const auto compiled = inputs_.for_short_batch(cache_)) rehearse(*compiled, together);
  rehearse(*cache_.base(), together);
  seek(batch_);
}

void BatchRunner::rehearse(CompiledNet& compiled, bool together) {
  const int end = static_cast<int>(compiled.plan.steps.size());
  at_start_up(compiled, [&] {
    shut_gate(batch_);
    StepByStep waiting(compiled.executor);
    compiled.executor.run(end, {&waiting}, together);
    if (observers_.empty() && !compiled.checker && together == request_.collective)
      compiled.executor.prepare(end);
  });
}

std::optional<std::vector<Report>> BatchRunner::audit(const audit::Scope& options) {
  std::optional<std::vector<Report>> warnings = audit(options, batch_);
  audit_due_ &= !warnings;
  return warnings;
}

std::optional<std::vector<Report>> BatchRunner::audit(const audit::Scope& options, int64_t batch) {
  std::optional<std::vector<Report>> warnings;
  std::shared_ptr<CompiledNet> compiled;

  // A layer can be judged only in steps of its own.
  PlanRequest request = request_;
  for (const Node& node : net().nodes) {
    if (node.formulas && (options.built_in || !node.type->built_in))
      request.unfused.insert(node.number);
  }
  std::optional<CompiledNetCache> unfused;
  if (request.unfused != request_.unfused)
    unfused.emplace(device_state_, *cache_.base()->net, request, false);

  seek(batch);
  try {
    compiled = inputs_.feed(batch, unfused ? *unfused : cache_);
  } catch (const Error&) {  // the real pass meets it again
  }
  if (compiled) {
    shut_gate(batch);
    try {
      at_start_up(*compiled, [&] { warnings = audit_pass(compiled->executor, batch, options); });
    } catch (const Error& error) {
      if (error.code != Code::exception) throw;
      raise(error, batch);  // the layer failed on its real inputs
    }
  }
  seek(batch);
  return warnings;
}

void BatchRunner::audit_as_due() {
  const auto start = std::chrono::steady_clock::now();
  const auto warnings = audit({.thorough = device_state_.settings().debug});
  if (!warnings) return;
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log_info(cat("Audited the custom layers of the ", name_of(net().phase), " net in ",
               std::ceil(took.count() * 100) / 100, " s"));
  for (const Report& warning : *warnings) log_warning(warning);
}

// A custom layer's mistake may show only with a later batch, and then often in another layer.
Report BatchRunner::root_cause(const Report& report, int64_t batch) {
  const bool symptom = report.code == Code::non_finite ||
                       (kind_of(report.code) == CodeKind::kernel &&
                        report.code != Code::out_of_bounds && report.code != Code::exception);
  if (!symptom || !plan().has_custom_steps()) return report;
  try {
    audit({.after_fault = true}, batch);
  } catch (Error& cause) {
    cause.fatal |= report.fatal;
    if (kind_of(cause.code) == CodeKind::kernel || is_fatal(cause)) return std::move(cause);
  }
  return report;
}

// Ranks must all stop at the same batch, though each hears the alarm at a time of its own. So an
// alarm counts only once the update that told all of them is among the batches known to be done.
bool BatchRunner::must_stop() {
  try {
    done_[batch_ % kBatchSlots]->wait();  // and so is the copy that filled the slot
  } catch (const Error& error) {
    raise(error, lost_batch());
  }
  const int64_t faulty = alarm();
  if (faulty < 0) return false;
  if (!faulty_) faulty_ = recent_[faulty % std::ssize(recent_)];
  return !request_.collective || round_up(faulty + 1, iter_size()) <= batch_ - kBatchSlots + 1;
}

void BatchRunner::enqueue(bool update, Observer* just_once) {
  recent_[batch_ % std::ssize(recent_)] = current_ = inputs_.feed(batch_, cache_);
  const int end = update ? static_cast<int>(plan().steps.size()) : plan().pass_end;
  DebugChecker* checker = current_->checker.get();
  std::vector<Observer*> observers = observers_;
  if (just_once != nullptr) observers.push_back(just_once);
  if (checker == nullptr) return executor().run(end, observers, update);
  observers.insert(observers.begin(), checker);
  checker->begin(batch_, batch_ % iter_size() == 0);
  try {
    executor().run(end, observers, update);
  } catch (const Error&) {
    checker->settle();  // a launch that fails may be an earlier step's doing
    throw;
  }
}

// Shuts the gate as a kernel would have, unless one did at an earlier batch.
void BatchRunner::hold(const Error& error) {
  limping_ = true;
  PassState state;
  try {
    state = device_state_.fetch<PassState>(state_);
  } catch (const Error& earlier) {
    raise(earlier, lost_batch());
  }
  if (state.faulted() && state.faulty_batch < batch_) return;
  held_ = {error, fused_layers_blamed(*current_)};
  *as_alarm(alarm_) = state.faulty_batch = batch_;
  device_state_.put(state_, state);
}

void BatchRunner::finish_batch() { done_[batch_++ % kBatchSlots]->record(); }

void BatchRunner::run(bool update, Observer* just_once) {
  device_state_.ranks().beat();
  if (audit_due_ && !request_.collective && batch_ % iter_size() == 0) {
    drain();
    audit_as_due();
  }
  if (must_stop()) drain();
  if (!limping_) {
    try {
      enqueue(update, just_once);
      return finish_batch();
    } catch (const std::exception&) {
      const Error error = current_error();
      if (is_fatal(error)) raise(error, error.code == Code::device_fault ? lost_batch() : batch_);
      hold(error);
    }
  }
  if (!request_.collective) drain();
  executor().join_collectives(update, just_once == nullptr);  // the other ranks are waiting in them
  finish_batch();
}

void BatchRunner::drain() {
  try {
    device_state_.device().wait();
  } catch (const Error& error) {
    raise(error, lost_batch());
  }
  const int64_t batch = alarm();
  if (batch < 0) return;
  if (held_) {
    if (may_overflow(held_->report)) raise(held_->report, batch);
    const bool vague = held_->report.code == Code::non_finite &&
                       held_->report.pass != name_of(Pass::update) && request_.fuse &&
                       current_->checker;
    raise(root_cause(vague ? trace_non_finite(*held_, batch) : Report(held_->report), batch),
          batch);
  }
  const FaultRecord record = device_state_.fetch<PassState>(state_).first;
  if (!record.any()) raise(fault_of_another_rank(), batch);
  const CompiledNet& compiled = *(faulty_ ? faulty_ : recent_[batch % std::ssize(recent_)]);
  const Diagnosis diagnosis(*compiled.net, compiled.plan);
  Report report = diagnosis.explain(record, batch);
  if (loss_scale_ > 1 && diagnosis.blames_gradient(record)) report.pass = name_of(Pass::backward);
  if (may_overflow(report)) raise(report, batch);
  const bool vague = report.code == Code::non_finite && !diagnosis.blames_update(record.bad);
  raise(vague ? root_cause(trace_non_finite({report}, batch), batch) : report, batch);
}

bool BatchRunner::may_overflow(const Report& fault) const {
  return loss_scale_ > 1 && fault.code == Code::non_finite && fault.pass == name_of(Pass::backward);
}

void BatchRunner::raise(Report report, int64_t batch) {
  if (report.code == Code::non_finite && request_.type == Type::fp16) report.help += kBeyondFp16;
  const auto& compiled = faulty_ ? faulty_ : recent_[batch % std::ssize(recent_)];
  inputs_.own_up(report, compiled ? *compiled->net : net(), batch);
  report.iteration = batch / iter_size();
  report.phase = name_of(net().phase);
  throw Error(std::move(report));
}

// Reads the iteration's batches again and runs them under the checker, up to the gate.
std::optional<BatchRunner::Held> BatchRunner::replay(PlanRequest request, int64_t batch) {
  request.collective = false;
  CompiledNetCache cache(device_state_, *cache_.base()->net, request, true);
  std::shared_ptr<CompiledNet> compiled = cache.base();
  if (compiled->plan.arena_bytes - plan().arena_bytes > device_state_.free_bytes())
    return std::nullopt;
  const int64_t first = batch - batch % iter_size();
  try {
    for (seek(first); batch_ <= batch; finish_batch()) {
      device_state_.ranks().beat();
      done_[batch_ % kBatchSlots]->wait();
      compiled = inputs_.feed(batch_, cache);
      const Plan& plan = compiled->plan;
      int end = plan.pass_end;
      while (request.update && batch_ == first + iter_size() - 1 && !plan.steps[end].barrier) ++end;
      compiled->checker->begin(batch_, batch_ == first);
      compiled->executor.run(end, {compiled->checker.get()}, false);
    }
  } catch (const Error& error) {
    if (kind_of(error.code) == CodeKind::data || kind_of(error.code) == CodeKind::kernel)
      return Held{error, fused_layers_blamed(*compiled)};
  }
  return std::nullopt;
}

// Release mode sees a NaN only once it reaches a loss, an output or a gradient, and debug mode once
// it is stored. A replay with nothing fused finds the layer that made it. That takes more memory
// and rounds otherwise, so it may fail. Then one replay finds the step, and another unfuses its
// layers.
Report BatchRunner::trace_non_finite(Held first, int64_t batch) {
  PlanRequest request = request_;
  request.fuse = false;
  if (const std::optional<Held> found = replay(request, batch)) return found->report;

  const std::optional<Held> found = first.fused.empty() ? replay(request_, batch) : first;
  if (!found) {
    first.report.because = "a replay of this batch with debug checks did not repeat the fault";
    return first.report;
  }
  request = request_;
  request.unfused.insert(found->fused.begin(), found->fused.end());
  return (found->fused.empty() ? *found : replay(request, batch).value_or(*found)).report;
}

Array BatchRunner::read(const Operand& operand, const Shape& shape) {
  Array array{shape, device_state_.read(executor().address(operand.buffer), operand.format).values};
  if (plan().buffers[operand.buffer].content.is_diff()) {
    for (float& value : array.values) value /= loss_scale_;
  }
  return array;
}

void BatchRunner::scale_loss(float scale) {
  const Buffer& buffer = plan().buffers[plan().loss_scale.buffer];
  device_state_.write(buffer.key, buffer.format, {{1}, {loss_scale_ = scale}});
}

void BatchRunner::write(const Operand& operand, const Array& array) {
  device_state_.write(executor().address(operand.buffer), operand.format, array);
}

void reserve_memory(DeviceState& device_state, const std::vector<const BatchRunner*>& runners) {
  std::vector<PlannedNet> nets;
  int64_t arena = 0;
  for (const BatchRunner* runner : runners) {
    nets.push_back({&runner->net(), &runner->plan()});
    arena = std::max(arena, runner->plan().arena_bytes);
  }
  require_memory(nets, device_state.free_bytes(), device_state.device().name());
  if (!device_state.settings().separate_buffers) device_state.arena(arena);
}

}  // namespace mini
