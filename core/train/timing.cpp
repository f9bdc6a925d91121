#include "core/train/timing.h"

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
  Device& device = executor.session().device();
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

}  // namespace

void fill_inputs(Runner& runner) {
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

double time_whole(Runner& runner, const std::function<void()>& step, int64_t iterations) {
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

std::vector<StepTime> time_steps(Runner& runner) {
  const Plan& plan = runner.plan();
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
    times.push_back({plan.title(step), step.node < 0 ? "" : plan.nodes[step.node].spec.name,
                     step.pass, time_step(runner.executor(), i), step.flops, bytes});
  }
  return times;
}

}  // namespace mini
