#include "tools/common/timing.h"

#include <algorithm>
#include <chrono>

namespace mini {
namespace {

double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

double time_step(Executor& executor, int step) {
  Device& device = executor.device_state().device();
  const double first = milliseconds([&] {
    executor.run_step(step);
    device.wait();
  });
  // Enough repeats to hide the cost of one launch and one wait.
  const int repeats = static_cast<int>(std::clamp(4 / first, 1.0, 100.0));
  const std::unique_ptr<Graph> graph = executor.capture_step(step, repeats);
  device.wait();
  return milliseconds([&] {
           if (graph) graph->launch();
           for (int i = 0; i < repeats && !graph; ++i) executor.run_step(step);
           device.wait();
         }) /
         repeats;
}

double flops_of(const Plan& plan, const Step& step) {
  if (step.op != nullptr || !plan.nodes[step.node].formulas) return step.flops;
  double flops = 0;
  for (const Step& part : lower(step, plan.nodes[step.node]).steps) flops += part.flops;
  return flops;
}

// Reads the device's clock before each step.
class Timeline : public Observer {
 public:
  explicit Timeline(Executor& executor)
      : executor_(executor),
        device_(executor.device_state().device()),
        nanoseconds_(executor.plan().steps.size()),
        stamps_(device_.allocate(bytes())) {}

  // When each step starts, in milliseconds after the first, in the graph if there is one.
  std::vector<double> measure() {
    const int end = static_cast<int>(nanoseconds_.size());
    device_.set(stamps_.get(), 0, bytes());
    const std::unique_ptr<Graph> graph = executor_.capture(end, this);
    for (int turn = 0; turn < 2; ++turn)  // the first warms up
      graph ? graph->launch() : executor_.run(end, {this}, true);
    device_.copy(nanoseconds_.data(), stamps_.get(), bytes());
    int64_t first = INT64_MAX;
    for (const int64_t time : nanoseconds_) first = time > 0 ? std::min(first, time) : first;
    std::vector<double> starts;
    starts.reserve(nanoseconds_.size());
    for (const int64_t time : nanoseconds_)
      starts.push_back(static_cast<double>(time - first) / 1e6);
    return starts;
  }

  void before(int step) override {
    executor_.run_op("read_clock", {},
                     {{stamps_.get() + step * kStamp, {{kStamp}, Type::u8}, device_.kind(), {}}});
  }

 private:
  static constexpr int64_t kStamp = sizeof(int64_t);

  int64_t bytes() const { return std::ssize(nanoseconds_) * kStamp; }

  Executor& executor_;
  Device& device_;
  std::vector<int64_t> nanoseconds_;  // 0 for a step that does not run
  Memory stamps_;
};

}  // namespace

void fill_inputs(BatchRunner& runner) {
  const Plan& plan = runner.plan();
  for (const auto& input : plan.inputs) {
    const Operand& operand = input.second;
    const bool counts = std::any_of(plan.steps.begin(), plan.steps.end(), [&](const Step& step) {
      return step.contract && step.contract->domain.whole &&
             step.arguments[0].operand.buffer == operand.buffer;
    });
    const Filler filler =
        counts ? Filler{}
               : Filler{.kind = Filler::Kind::uniform, .base = 0x1p-10F, .spread = 0.99F};
    runner.write(operand, {operand.format.shape, filler.values(Random{}.fork(input.first),
                                                               operand.format.shape.count())});
  }
}

double time_whole(BatchRunner& runner, const std::function<void()>& step, int64_t iterations) {
  const auto run = [&](int64_t count) {
    for (int64_t i = 0; i < count; ++i) step();
    runner.drain();
  };
  run(ceil_div(iterations, 4));
  std::array<double, 5> times{};
  for (double& time : times)
    time = milliseconds([&] { run(iterations); }) / static_cast<double>(iterations);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

std::vector<StepTime> time_steps(BatchRunner& runner) {
  const Plan& plan = runner.plan();
  const std::vector<double> starts = Timeline(runner.executor()).measure();
  std::vector<StepTime> times;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (runner.executor().skips_in_release(i)) continue;
    const Step& step = plan.steps[i];
    double bytes = 0;
    for (const Argument& argument : step.arguments) {
      const double slots = argument.slot.role == Role::batch ? kBatchSlots : 1;
      bytes += static_cast<double>(argument.operand.format.bytes()) *
               (argument.access == Access::update ? 2 : 1) / slots;
    }
    times.push_back({plan.title(step), plan.layers_of(step), step.pass, starts[i],
                     time_step(runner.executor(), i), flops_of(plan, step), bytes});
  }
  return times;
}

}  // namespace mini
