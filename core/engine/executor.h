// Runs a plan's steps on a device: one by one, or as a captured graph.
#pragma once

#include "core/base/fault.h"
#include "core/device/step_context.h"
#include "core/engine/device_state.h"

namespace mini {

// Is told of each step, and so keeps the plan from being captured.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void before(int /*step*/) {}
  virtual void after(int /*step*/) {}
  virtual bool checks_everything() const { return false; }  // wants the debug-only validators
};

class Executor {
 public:
  Executor(DeviceState& device_state, const Net& net, const Plan& plan, PassState* state);

  // Enqueues steps [0, end). Unobserved, a range that has run once is captured and then replayed.
  // Only a run of the whole plan can have `collectives`, and a captured one always has.
  void run(int end, const std::vector<Observer*>& observers, bool collectives);

  // In place of a run that could not be fed, or of the rest of one that threw.
  void join_collectives(bool update, bool others_replay);

  // Gives the buffers their memory. Whatever needs that does it too.
  void bind();

  // Does ahead of time the capture that run(end) would do.
  void prepare(int end);
  void drop_graphs() { graphs_.clear(); }

  // For timing, and null where there can be no graph: the steps, each after what the observer
  // enqueues for it, or one step `repeats` times in a row.
  std::unique_ptr<Graph> capture(int end, Observer* observer = nullptr);
  std::unique_ptr<Graph> capture_step(int step, int repeats);
  void run_step(int number, int64_t workspace_offset = 0);
  void wait_for(int step);  // which is blamed if the context has died
  void lend_once(Lender lend) { lend_ = std::move(lend); }  // to the next step
  void tally_once(void* findings) { findings_ = findings; }
  bool skips_in_release(int step) const;

  // Runs an op that is not part of the plan.
  void run_op(const std::string& name, const std::vector<Tensor>& reads,
              const std::vector<Tensor>& writes, std::any constants = {});

  std::byte* address(int buffer);
  Tensor tensor(const Operand& operand);

  DeviceState& device_state() const { return device_state_; }
  const Net& net() const { return net_; }
  const Plan& plan() const { return plan_; }
  PassState* state() const { return state_; }

 private:
  struct Bound {
    std::vector<Tensor> tensors;
    std::vector<Memory> owned;
    int64_t workspace_bytes = 0;
  };

  bool takes_part(int step, bool everything, bool collectives) const;
  bool runs_on_host(const Step& step) const;

  DeviceState& device_state_;
  const Net& net_;
  const Plan& plan_;
  PassState* state_;

  std::optional<std::byte*> arena_;  // where it was when the steps were bound
  std::vector<std::byte*> addresses_;
  std::vector<Memory> separate_;
  std::vector<Bound> bound_;

  std::set<std::shared_ptr<const void>> library_plans_;
  Lender lend_;
  void* findings_ = nullptr;
  int next_step_ = 0;  // in a run that is under way
  int steps_seen_ = 0;
  bool capturable_ = true;
  std::map<int, std::unique_ptr<Graph>> graphs_;  // by end
  const std::byte* graphs_workspace_ = nullptr;
};

}  // namespace mini
