#include "core/exec/runner.h"

#include "core/check/diagnosis.h"
#include "core/check/memory_report.h"

namespace mini {
namespace {

PassState* state_of(Session& session, const std::string& scope) {
  return reinterpret_cast<PassState*>(session.lasting(scope + "/state", sizeof(PassState)));
}

volatile int32_t* as_alarm(const Memory& memory) {
  return reinterpret_cast<volatile int32_t*>(memory.get());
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

}  // namespace

Runner::Runner(Session& session, const Net& net, PlanRequest request)
    : session_(session),
      net_(net),
      request_(std::move(request)),
      plan_(make_plan(net, request_)),
      alarm_(session.device().allocate_pinned(sizeof(int32_t))),
      executor_(session, net, plan_, state_of(session, request_.scope)) {
  for (const auto& [node, slots] : plan_.batches) {
    const Node& data = net.nodes[node];
    feeds_.push_back(
        {&data, slots,
         std::make_unique<Feeder>(session.device(), data.source, data.batch_size, kBatchSlots)});
  }
  for (int slot = 0; slot < kBatchSlots; ++slot) done_.push_back(session.device().make_event());
  if (session.settings().debug) {
    inspector_ = std::make_unique<Inspector>(executor_);
    observers_.push_back(inspector_.get());
  }
  seek(0);
}

Runner::~Runner() {
  try {
    session_.device().wait();  // kernels and copies in flight use this runner's memory
  } catch (const Error&) {     // reported already, or about to be
  }
}

void Runner::seek(int64_t batch) {
  session_.put(executor_.state(), PassState{.batch = batch, .alarm = as_alarm(alarm_)});
  *as_alarm(alarm_) = 0;
  for (const Feed& feed : feeds_) feed.feeder->seek(batch);
  batch_ = batch;
}

void Runner::rehearse() {
  const int end = static_cast<int>(plan_.steps.size());
  try {
    session_.put(executor_.state(),
                 PassState{.batch = batch_, .faulty_batch = 0, .alarm = as_alarm(alarm_)});
    StepByStep waiting(executor_);
    executor_.run(end, {&waiting});
    if (observers_.empty()) executor_.prepare(end);
  } catch (Error& error) {
    error.phase = name_of(net_.phase);
    if (error.code ==
        Code::out_of_memory) {  // the plan fitted, and a workspace on top of it did not
      advise_on_memory(error, {&net_, &plan_},
                       static_cast<int64_t>(error.value.value_or(256 << 20)));
    }
    throw;
  }
  seek(batch_);
}

// When a slot's last pass is done, so is the copy that filled it.
void Runner::feed() {
  const int64_t slot = batch_ % kBatchSlots;
  done_[slot]->wait();
  for (const Feed& feed : feeds_) {
    const int64_t bytes = feed.slots.format.bytes() / kBatchSlots;
    feed.feeder->release_before(batch_ - kBatchSlots + 1);
    try {
      session_.device().send(executor_.address(feed.slots.buffer) + slot * bytes,
                             feed.feeder->acquire(batch_), bytes);
    } catch (Error& error) {
      feed.node->spec.blame(error);
      throw;
    }
  }
}

void Runner::finish_batch() { done_[batch_++ % kBatchSlots]->record(); }

void Runner::run(bool update) {
  if (*as_alarm(alarm_) != 0) drain();
  try {
    if (inspector_) inspector_->begin(batch_, batch_ % iter_size() == 0);
    feed();
    try {
      executor_.run(update ? static_cast<int>(plan_.steps.size()) : plan_.pass_end, observers_);
    } catch (const Error&) {
      if (inspector_) inspector_->settle();  // a launch that fails may be an earlier step's doing
      throw;
    }
    finish_batch();
  } catch (const Error& error) {
    if (!inspector_ && error.code != Code::device_fault) drain();  // an earlier fault comes first
    const bool fused = inspector_ && error.code == Code::non_finite &&
                       inspector_->blamed_node() >= 0 &&
                       plan_.nodes[inspector_->blamed_node()].members.size() > 1;
    raise(fused ? trace_non_finite(error, batch_) : Report(error), batch_);
  }
}

void Runner::drain() {
  try {
    session_.device().wait();
  } catch (const Error& error) {
    raise(error, std::max<int64_t>(batch_ - 1, 0));
  }
  if (*as_alarm(alarm_) == 0) return;
  const auto state = session_.fetch<PassState>(executor_.state());
  const Report report = Diagnosis(net_, plan_).explain(state.first, state.faulty_batch);
  raise(report.code == Code::non_finite ? trace_non_finite(report, state.faulty_batch) : report,
        state.faulty_batch);
}

void Runner::raise(Report report, int64_t batch) {
  report.iteration = batch / iter_size();
  report.phase = name_of(net_.phase);
  throw Error(std::move(report));
}

// Reads the iteration's batches again and runs them under the inspector, up to the gate.
std::optional<Report> Runner::replay(Executor& executor, int64_t batch, int& node) {
  const Plan& plan = executor.plan();
  const int64_t first = batch - batch % iter_size();
  const bool whole = request_.update && batch == first + iter_size() - 1;
  int gate = plan.pass_end;
  while (whole && !plan.steps[gate].barrier) ++gate;
  Inspector inspector(executor);
  try {
    for (seek(first); batch_ <= batch; finish_batch()) {
      inspector.begin(batch_, batch_ == first);
      feed();
      executor.run(batch_ == batch ? gate : plan.pass_end, {&inspector});
    }
  } catch (const Error& error) {
    node = inspector.blamed_node();
    if (exit_status(error.code) == 3) return error;
  }
  return std::nullopt;
}

// Release mode sees a NaN only once it reaches a loss, an output or a gradient. A replay finds the
// step that made it, and a second one, with that step unfused, the layer.
Report Runner::trace_non_finite(Report first, int64_t batch) {
  int node = -1;
  std::optional<Report> found = replay(executor_, batch, node);
  if (!found) {
    first.because = "a replay of this batch with debug checks did not repeat the fault";
    return first;
  }
  if (node < 0 || plan_.nodes[node].members.size() == 1) return *found;
  PlanRequest request = request_;
  request.unfused.insert(plan_.nodes[node].members.begin(), plan_.nodes[node].members.end());
  const Plan plan = make_plan(net_, request);
  Executor executor(session_, net_, plan, executor_.state());
  return replay(executor, batch, node).value_or(*found);
}

Array Runner::read(const Operand& operand, const Shape& shape) {
  return {shape, session_.read(executor_.address(operand.buffer), operand.format).values};
}

void Runner::write(const Operand& operand, const Array& array) {
  session_.write(executor_.address(operand.buffer), operand.format, array);
}

void reserve_memory(Session& session, const std::vector<const Runner*>& runners) {
  std::vector<PlannedNet> nets;
  int64_t arena = 0;
  for (const Runner* runner : runners) {
    nets.push_back({&runner->net(), &runner->plan()});
    arena = std::max(arena, runner->plan().arena_bytes);
  }
  require_memory(nets, session.device().free_bytes(), session.device().name());
  if (!session.settings().separate_buffers) session.arena(arena);
}

}  // namespace mini
