#include "core/engine/executor.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/device/steps.h"
#include "core/engine/dependencies.h"
#include "core/engine/host_step.h"
#include "core/formula/kernel.h"
#include "core/plan/diagnosis.h"

namespace mini {

Executor::Executor(DeviceState& device_state, const Net& net, const Plan& plan, PassState* state)
    : device_state_(device_state), net_(net), plan_(plan), state_(state) {
  // A sanitizer is told of each step's buffers before that step, which a graph would skip.
  capturable_ = !device_state.device().is_sanitized() &&
                std::none_of(plan.steps.begin(), plan.steps.end(),
                             [&](const Step& step) { return runs_on_host(step); });
  for (const Node& node : plan.nodes) {
    if (node.only_on != DeviceKind::gpu || device_state.device().kind() == DeviceKind::gpu)
      continue;
    Report report{.code = Code::no_device,
                  .message = "the layer runs only on a GPU, and this run uses the CPU",
                  .help = "pass --device gpu"};
    node.spec.blame(report);
    throw Error(report);
  }
}

bool Executor::runs_on_host(const Step& step) const {
  return device_state_.device().kind() == DeviceKind::gpu && step.op == nullptr &&
         !plan_.nodes[step.node].has_gpu_code();
}

bool Executor::skips_in_release(int step) const {
  const std::optional<Contract>& contract = plan_.steps[step].contract;
  return contract && contract->debug_only();
}

bool Executor::takes_part(int step, bool everything, bool collectives) const {
  return (everything || !skips_in_release(step)) && (collectives || !plan_.steps[step].collective);
}

void Executor::bind() {
  Device& device = device_state_.device();
  // Timing the libraries' algorithms would cost more than a passing shape can gain from it.
  device.numerics.passing = !plan_.shapes_suffix.empty();
  device.numerics.tune = device_state_.settings().tunes() && !device.numerics.passing;
  const bool separate = device_state_.settings().separate_buffers;
  std::byte* arena = separate ? nullptr : device_state_.arena(plan_.arena_bytes);
  if (arena_ == arena) return;
  graphs_.clear();
  steps_seen_ = 0;
  addresses_.clear();
  for (const Buffer& buffer : plan_.buffers) {
    if (!buffer.key.empty()) {
      addresses_.push_back(device_state_.lasting(buffer.key, buffer.format.bytes()));
    } else if (!buffer.in_arena()) {
      addresses_.push_back(nullptr);
    } else if (separate) {
      addresses_.push_back(separate_.emplace_back(device.allocate(buffer.format.bytes())).get());
    } else {
      addresses_.push_back(arena + buffer.offset);
    }
  }
  std::vector<const Step*> kernels;
  for (const Step& step : plan_.steps) {
    if (step.constants.type() == typeid(Kernel)) kernels.push_back(&step);
  }
  device.prepare(kernels);

  bound_ = std::vector<Bound>(plan_.steps.size());
  for (int i = 0; i < std::ssize(plan_.steps); ++i) {
    for (const Argument& argument : plan_.steps[i].arguments) {
      const Operand& operand = argument.operand;
      std::byte* data = addresses_[operand.buffer];
      MINI_CHECK(operand.format.bytes() == plan_.buffers[operand.buffer].format.bytes());
      MINI_CHECK(device.holds(data, operand.format.bytes()));
      const uint32_t tag = Miss::tag(i, static_cast<int>(bound_[i].tensors.size()));
      bound_[i].tensors.emplace_back(data, operand.format, device.kind(),
                                     Tensor::Reporter{&state_->pending.miss.word, tag},
                                     argument.wanted);
    }
  }
  arena_ = arena;
}

std::byte* Executor::address(int buffer) {
  bind();
  return addresses_[buffer];
}

Tensor Executor::tensor(const Operand& operand) {
  return {address(operand.buffer),
          operand.format,
          device_state_.device().kind(),
          {&state_->pending.miss.word}};
}

void Executor::run_step(int number, int64_t workspace_offset) {
  const Step& step = plan_.steps[number];
  Bound& bound = bound_[number];
  Workspace& workspace = device_state_.workspace();
  workspace.begin_step(workspace_offset);
  const Node* node = step.node < 0 ? nullptr : &plan_.nodes[step.node];
  StepContext context{device_state_.device(),
                      device_state_.settings().separate_buffers ? nullptr : &workspace,
                      step,
                      number,
                      bound.tensors,
                      state_,
                      node != nullptr ? node->random : Random{},
                      bound.owned,
                      &library_plans_,
                      device_state_.collective()};
  context.lend = std::exchange(lend_, nullptr);
  context.findings = std::exchange(findings_, nullptr);
  Device& device = context.device;
  const bool on_gpu = device.kind() == DeviceKind::gpu;
  // On the CPU, debug mode has its own words for a write into a red zone.
  const bool confined =
      device.is_sanitized() && *arena_ != nullptr && (on_gpu || !device_state_.settings().debug);
  const std::shared_ptr<void> confinement =
      confined ? device.confine(device_state_.whole_arena(), bound.tensors) : nullptr;
  const std::shared_ptr<void> range = on_gpu ? device.name_work(plan_.title(step)) : nullptr;
  blaming_step(context, net_, plan_, [&] {
    const auto body = [node](Run& run) { call_step(run, node); };
    Run run(context);
    runs_on_host(step) ? run_on_host(context, plan_.red_zone, body) : body(run);
  });
  bound.workspace_bytes = workspace.taken();
}

void Executor::wait_for(int step) {
  try {
    device_state_.device().wait();
  } catch (Error& error) {
    Diagnosis(net_, plan_).blame(error, step);
    throw;
  }
}

void Executor::run(int end, const std::vector<Observer*>& observers, bool collectives) {
  bind();
  if (observers.empty() && end <= steps_seen_) {
    prepare(end);
    if (Graph* graph = graphs_[end].get()) return graph->launch();
  }
  const bool everything = std::any_of(observers.begin(), observers.end(),
                                      [](Observer* o) { return o->checks_everything(); });
  for (int step = 0; step < end; ++step) {
    if (!takes_part(step, everything, collectives)) continue;
    for (Observer* observer : observers) observer->before(step);
    next_step_ = step + 1;
    run_step(step);
    for (Observer* observer : observers) observer->after(step);
  }
  next_step_ = 0;
  steps_seen_ = std::max(steps_seen_, end);
}

void Executor::join_collectives(bool update, bool others_replay) {
  const int first = std::exchange(next_step_, 0);
  const int end = static_cast<int>(plan_.steps.size());
  if (!update) return;
  prepare(end);
  if (const auto whole = graphs_.find(end);
      others_replay && whole != graphs_.end() && whole->second)
    return whole->second->launch();
  for (int step = first; step < end; ++step) {
    if (plan_.steps[step].collective) run_step(step);
  }
}

void Executor::prepare(int end) {
  bind();
  if (std::exchange(graphs_workspace_, device_state_.workspace().data()) !=
      device_state_.workspace().data())
    graphs_.clear();
  if (end <= steps_seen_ && !graphs_.contains(end)) graphs_[end] = capture(end);
}

std::unique_ptr<Graph> Executor::capture(int end, Observer* observer) {
  if (!capturable_ || (plan_.collective && !device_state_.captures_collectives())) return nullptr;
  Workspace& workspace = device_state_.workspace();
  workspace.begin_step(0);
  std::vector<int> steps;
  std::vector<int64_t> offsets;
  std::vector<Footprint> footprints;
  int64_t cursor = 0;
  for (int i = 0; i < end; ++i) {
    if (!takes_part(i, false, end == std::ssize(plan_.steps))) continue;
    Footprint footprint{.barrier = plan_.steps[i].barrier};
    for (const Argument& argument : plan_.steps[i].arguments) {
      const Operand& operand = argument.operand;
      footprint.ranges.push_back(
          {addresses_[operand.buffer], operand.format.bytes(), argument.access != Access::read});
    }
    // Custom layers may share memory of their own, so they take turns.
    if (plan_.is_custom(plan_.steps[i]))
      footprint.ranges.push_back({reinterpret_cast<const std::byte*>(state_), 1, true});
    const int64_t bytes = bound_[i].workspace_bytes;
    if (cursor + bytes > workspace.size()) cursor = 0;
    if (bytes > 0) footprint.ranges.push_back({workspace.data() + cursor, bytes, true});
    steps.push_back(i);
    offsets.push_back(cursor);
    footprints.push_back(std::move(footprint));
    cursor += bytes;
  }
  return device_state_.device().capture(find_dependencies(std::move(footprints)), [&](int k) {
    if (observer != nullptr) observer->before(steps[k]);
    run_step(steps[k], offsets[k]);
  });
}

std::unique_ptr<Graph> Executor::capture_step(int step, int repeats) {
  if (runs_on_host(plan_.steps[step]) || device_state_.device().is_sanitized()) return nullptr;
  std::vector<std::vector<int>> chain(repeats);
  for (int k = 1; k < repeats; ++k) chain[k] = {k - 1};
  device_state_.workspace().begin_step(0);
  return device_state_.device().capture(chain, [&](int /*repeat*/) { run_step(step); });
}

void Executor::run_op(const std::string& name, const std::vector<Tensor>& reads,
                      const std::vector<Tensor>& writes, std::any constants) {
  mini::run_op(device_state_.device(), device_state_.workspace(), state_, name, reads, writes,
               std::move(constants));
}

}  // namespace mini
