#include "core/engine/runner.h"

#include "core/plan/diagnosis.h"
#include "core/plan/memory_report.h"

namespace mini {
namespace {

volatile int64_t* as_alarm(const Memory& memory) {
  return reinterpret_cast<volatile int64_t*>(memory.get());
}

// Waits for each step, so that a kernel that kills the context is blamed, and not a later one.
class StepByStep : public Observer {
 public:
  explicit StepByStep(Executor& executor) : executor_(executor) {}

  void after(int step) override {
    try {
      executor_.session().device().wait();
    } catch (Error& error) {
      Diagnosis(executor_.net(), executor_.plan()).blame(error, step);
      throw;
    }
  }

 private:
  Executor& executor_;
};

std::set<int> fused_layers_blamed(const Variant& variant) {
  const int node = variant.inspector ? variant.inspector->blamed_node() : -1;
  if (node < 0 || variant.plan.nodes[node].members.size() == 1) return {};
  return {variant.plan.nodes[node].members.begin(), variant.plan.nodes[node].members.end()};
}

}  // namespace

Runner::Runner(Session& session, const Net& net, PlanRequest request)
    : session_(session),
      request_(std::move(request)),
      state_(session.state(request_.scope)),
      alarm_(session.device().allocate_pinned(sizeof(int64_t))),
      supply_(session, net, request_.turn),
      variants_(session, net, request_, session.settings().debug),
      current_(variants_.base()) {
  for (int slot = 0; slot < kBatchSlots; ++slot) done_.push_back(session.device().make_event());
  seek(0);
}

// The first faulty batch that the host has heard of, or -1.
int64_t Runner::alarm() const { return *as_alarm(alarm_); }

PassState Runner::fresh_state(int64_t batch) const {
  return {.batch = batch,
          .job_batch = request_.turn.of(batch),
          .ranks = request_.turn.ranks,
          .alarm = as_alarm(alarm_)};
}

void Runner::seek(int64_t batch) {
  session_.put(state_, fresh_state(batch));
  *as_alarm(alarm_) = -1;
  supply_.seek(batch);
  held_.reset();
  faulty_.reset();
  limping_ = false;
  batch_ = batch;
}

void Runner::capture_again() {
  variants_.base()->executor.drop_graphs();
  rehearse(true);
}

void Runner::rehearse(bool together) {
  if (const auto variant = supply_.short_variant(variants_)) rehearse(*variant, together);
  rehearse(*variants_.base(), together);
  seek(batch_);
}

void Runner::rehearse(Variant& variant, bool together) {
  const int end = static_cast<int>(variant.plan.steps.size());
  try {
    PassState shut = fresh_state(batch_);
    shut.faulty_batch = 0;
    session_.put(state_, shut);
    StepByStep waiting(variant.executor);
    variant.executor.run(end, {&waiting}, together);
    if (observers_.empty() && !variant.inspector && together == request_.collective)
      variant.executor.prepare(end);
  } catch (Error& error) {
    error.phase = name_of(variant.net->phase);
    // The plan fitted, and a workspace on top of it did not.
    if (error.code == Code::out_of_memory) {
      advise_on_memory(error, {variant.net.get(), &variant.plan},
                       static_cast<int64_t>(error.value.value_or(256 << 20)));
    }
    throw;
  }
}

// Ranks must all stop at the same batch, though each hears the alarm at a time of its own. So an
// alarm counts only once the update that told all of them is among the batches known to be done.
bool Runner::must_stop() {
  try {
    done_[batch_ % kBatchSlots]->wait();  // and so is the copy that filled the slot
  } catch (const Error& error) {
    raise(error, batch_);
  }
  const int64_t faulty = alarm();
  if (faulty < 0) return false;
  if (!faulty_) faulty_ = recent_[faulty % std::ssize(recent_)];
  return !request_.collective || round_up(faulty + 1, iter_size()) <= batch_ - kBatchSlots + 1;
}

void Runner::enqueue(bool update) {
  recent_[batch_ % std::ssize(recent_)] = current_ = supply_.feed(batch_, variants_);
  const int end = update ? static_cast<int>(plan().steps.size()) : plan().pass_end;
  Inspector* inspector = current_->inspector.get();
  if (inspector == nullptr) return executor().run(end, observers_, update);
  std::vector<Observer*> observers = observers_;
  observers.insert(observers.begin(), inspector);
  inspector->begin(batch_, batch_ % iter_size() == 0);
  try {
    executor().run(end, observers, update);
  } catch (const Error&) {
    inspector->settle();  // a launch that fails may be an earlier step's doing
    throw;
  }
}

// Shuts the gate as a kernel would have, unless one did at an earlier batch.
void Runner::hold(const Error& error) {
  limping_ = true;
  PassState state;
  try {
    state = session_.fetch<PassState>(state_);
  } catch (const Error& earlier) {
    raise(earlier, std::max<int64_t>(batch_ - 1, 0));
  }
  if (state.faulted() && state.faulty_batch < batch_) return;
  held_ = {error, fused_layers_blamed(*current_)};
  *as_alarm(alarm_) = state.faulty_batch = batch_;
  session_.put(state_, state);
}

void Runner::finish_batch() { done_[batch_++ % kBatchSlots]->record(); }

void Runner::run(bool update) {
  session_.ranks().beat();
  if (must_stop()) drain();
  if (!limping_) {
    try {
      enqueue(update);
      return finish_batch();
    } catch (const std::exception&) {
      const Error error = current_error();
      if (is_fatal(error)) raise(error, batch_);
      hold(error);
    }
  }
  if (!request_.collective) drain();
  executor().join_collectives(update);  // the other ranks are waiting in them
  finish_batch();
}

void Runner::drain() {
  try {
    session_.device().wait();
  } catch (const Error& error) {
    raise(error, std::max<int64_t>(batch_ - 1, 0));
  }
  const int64_t batch = alarm();
  if (batch < 0) return;
  if (held_) {
    const bool vague = held_->report.code == Code::non_finite && !held_->fused.empty();
    raise(vague ? trace_non_finite(*held_, batch) : held_->report, batch);
  }
  const FaultRecord record = session_.fetch<PassState>(state_).first;
  if (!record.any()) raise(fault_of_another_rank(), batch);
  const Variant& variant = *(faulty_ ? faulty_ : recent_[batch % std::ssize(recent_)]);
  const Diagnosis diagnosis(*variant.net, variant.plan);
  const Report report = diagnosis.explain(record, batch);
  const bool vague = report.code == Code::non_finite && !diagnosis.blames_update(record.bad);
  raise(vague ? trace_non_finite({report}, batch) : report, batch);
}

void Runner::raise(Report report, int64_t batch) {
  report.iteration = batch / iter_size();
  report.phase = name_of(net().phase);
  throw Error(std::move(report));
}

// Reads the iteration's batches again and runs them under the inspector, up to the gate.
std::optional<Runner::Held> Runner::replay(const std::set<int>& unfused, int64_t batch) {
  PlanRequest request = request_;
  request.unfused.insert(unfused.begin(), unfused.end());
  request.collective = false;
  Variants variants(session_, *variants_.base()->net, request, true);
  std::shared_ptr<Variant> variant = variants.base();
  const int64_t first = batch - batch % iter_size();
  try {
    for (seek(first); batch_ <= batch; finish_batch()) {
      session_.ranks().beat();
      done_[batch_ % kBatchSlots]->wait();
      variant = supply_.feed(batch_, variants);
      const Plan& plan = variant->plan;
      int end = plan.pass_end;
      while (request.update && batch_ == first + iter_size() - 1 && !plan.steps[end].barrier) ++end;
      variant->inspector->begin(batch_, batch_ == first);
      variant->executor.run(end, {variant->inspector.get()}, false);
    }
  } catch (const Error& error) {
    if (exit_status(error.code) == 3) return Held{error, fused_layers_blamed(*variant)};
  }
  return std::nullopt;
}

// Release mode sees a NaN only once it reaches a loss, an output or a gradient. A replay finds the
// step that made it, and a second one, with that step unfused, the layer.
Report Runner::trace_non_finite(Held first, int64_t batch) {
  const std::optional<Held> found = first.fused.empty() ? replay({}, batch) : first;
  if (!found) {
    first.report.because = "a replay of this batch with debug checks did not repeat the fault";
    return first.report;
  }
  return (found->fused.empty() ? *found : replay(found->fused, batch).value_or(*found)).report;
}

Array Runner::read(const Operand& operand, const Shape& shape) {
  return {shape, session_.read(executor().address(operand.buffer), operand.format).values};
}

void Runner::write(const Operand& operand, const Array& array) {
  session_.write(executor().address(operand.buffer), operand.format, array);
}

void reserve_memory(Session& session, const std::vector<const Runner*>& runners) {
  std::vector<PlannedNet> nets;
  int64_t arena = 0;
  for (const Runner* runner : runners) {
    nets.push_back({&runner->net(), &runner->plan()});
    arena = std::max(arena, runner->plan().arena_bytes);
  }
  int64_t free = session.device().free_bytes();
  if (session.device().kind() == DeviceKind::cpu) free /= session.ranks().neighbours();
  require_memory(nets, free, session.device().name());
  if (!session.settings().separate_buffers) session.arena(arena);
}

}  // namespace mini
