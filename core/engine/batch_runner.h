// Drives one net batch by batch: feeds it, runs its plan, and turns its faults into errors.
#pragma once

#include <array>

#include "core/engine/batch_inputs.h"

namespace mini {

namespace audit {
struct Scope;
}

class BatchRunner {
 public:
  BatchRunner(DeviceState& device_state, const Net& net, PlanRequest request);

  // Runs the whole plan once with the gate shut. Libraries pick their kernels and take their
  // workspace now, so whatever cannot work fails before the first iteration. A plan with
  // collectives is rehearsed alone and then, once no rank has failed, together.
  void rehearse(bool together = false);

  // Audits the layers on the next batch, which stays the next. Gives the warnings, or nothing if
  // that batch has a fault. Otherwise custom layers are audited before they first run.
  std::optional<std::vector<Report>> audit(const audit::Scope& options);
  // For every rank to call after a fault. Tracing it may have cost one rank its graph, and NCCL
  // needs all to use graphs of one capture.
  void capture_again();

  // Enqueues the next batch, and with `update` the update after it. It waits only if the host is
  // kBatchSlots ahead, so a fault may be thrown by a later call. With collectives, every rank
  // throws in the same call.
  void run(bool update = false, Observer* just_once = nullptr);

  // Waits for what is enqueued, and throws its first fault.
  void drain();

  int64_t batch() const { return batch_; }
  void seek(int64_t batch);             // also forgets a fault
  void continue_after(int64_t tokens);  // in a net with NetRequest::cache_size

  // An output or a kept value; valid until another plan runs.
  Array value(int id) { return read(plan().values.at(id), net().values[id].shape); }
  Array read(const Operand& operand, const Shape& shape);  // a gradient without the loss scale
  void write(const Operand& operand, const Array& array);

  // Of a plan that has one. While it is above 1, a gradient that is not finite is thrown as a fault
  // of backward at once, and is not traced.
  void scale_loss(float scale);
  float loss_scale() const { return loss_scale_; }
  bool may_overflow(const Report& fault) const;

  void observe(Observer* observer) { observers_.push_back(observer); }
  BatchInputs& inputs() { return inputs_; }

  // At the shapes of the latest batch.
  const Net& net() const { return *current_->net; }
  const Plan& plan() const { return current_->plan; }
  Executor& executor() { return current_->executor; }

 private:
  // What the host found wrong with a batch.
  struct Held {
    Report report;
    std::set<int> fused;  // the layers of the step that made a NaN, if fusion made that step
  };

  int64_t iter_size() const { return request_.update ? request_.update->iter_size : 1; }
  int64_t alarm() const;
  int64_t lost_batch() const;
  PassState fresh_state(int64_t batch) const;
  void shut_gate(int64_t batch);
  std::optional<std::vector<Report>> audit(const audit::Scope& options, int64_t batch);
  void audit_as_due();
  Report root_cause(const Report& report, int64_t batch);
  void rehearse(CompiledNet& compiled, bool together);
  bool must_stop();
  void enqueue(bool update, Observer* just_once);
  void hold(const Error& error);
  void finish_batch();
  [[noreturn]] void raise(Report report, int64_t batch);
  std::optional<Held> replay(PlanRequest request, int64_t batch);
  Report trace_non_finite(Held first, int64_t batch);

  // Members go in reverse order, and a compiled net waits for the device before it goes.
  DeviceState& device_state_;
  PlanRequest request_;
  PassState* state_;
  Memory alarm_;  // PassState's `alarm` and `reached`
  BatchInputs inputs_;
  std::vector<std::unique_ptr<Event>> done_;  // one for each slot
  CompiledNetCache cache_;
  std::shared_ptr<CompiledNet> current_;
  bool audit_due_;
  std::array<std::shared_ptr<CompiledNet>, 2 * kBatchSlots> recent_;  // by batch
  std::shared_ptr<CompiledNet> faulty_;
  std::vector<Observer*> observers_;
  std::optional<Held> held_;
  float loss_scale_ = 1;
  bool limping_ = false;
  int64_t batch_ = 0;
  int64_t past_ = 0;
};

// Throws out-of-memory, with the largest users and a batch size that fits, unless these plans can
// share the device. Then reserves their arena.
void reserve_memory(DeviceState& device_state, const std::vector<const BatchRunner*>& runners);

}  // namespace mini
