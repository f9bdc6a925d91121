// Drives one net batch by batch: feeds it, runs its plan, and turns its faults into errors.
#pragma once

#include "core/check/inspector.h"
#include "core/data/feeder.h"
#include "core/exec/executor.h"

namespace mini {

class Runner {
 public:
  Runner(Session& session, const Net& net, PlanRequest request);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  // Runs the whole plan once with the gate shut. Libraries pick their kernels and take their
  // workspace now, so whatever cannot work fails before the first iteration.
  void rehearse();

  // Enqueues the next batch, and with `update` the update after it. It waits only if the host is
  // kBatchSlots ahead, so a fault may be thrown by a later call.
  void run(bool update = false);

  // Waits for what is enqueued, and throws its first fault.
  void drain();

  int64_t batch() const { return batch_; }
  void seek(int64_t batch);  // also forgets a fault

  // An output or a kept value; valid until another plan runs.
  Array value(int id) { return read(plan_.values.at(id), net_.values[id].shape); }
  Array read(const Operand& operand, const Shape& shape);
  void write(const Operand& operand, const Array& array);

  void observe(Observer* observer) { observers_.push_back(observer); }
  const Net& net() const { return net_; }
  const Plan& plan() const { return plan_; }
  Executor& executor() { return executor_; }

 private:
  struct Feed {
    const Node* node;
    Operand slots;
    std::unique_ptr<Feeder> feeder;
  };

  int64_t iter_size() const { return request_.update ? request_.update->iter_size : 1; }
  void feed();
  void finish_batch();
  [[noreturn]] void raise(Report report, int64_t batch);
  std::optional<Report> replay(Executor& executor, int64_t batch, int& node);
  Report trace_non_finite(Report first, int64_t batch);

  Session& session_;
  const Net& net_;
  PlanRequest request_;
  Plan plan_;
  Memory alarm_;
  Executor executor_;
  std::vector<Feed> feeds_;
  std::vector<std::unique_ptr<Event>> done_;  // one for each slot
  std::unique_ptr<Inspector> inspector_;
  std::vector<Observer*> observers_;
  int64_t batch_ = 0;
};

// Throws out-of-memory, with the largest users and a batch size that fits, unless these plans can
// share the device. Then reserves their arena.
void reserve_memory(Session& session, const std::vector<const Runner*>& runners);

}  // namespace mini
