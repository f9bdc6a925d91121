#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/model/summary.h"
#include "core/train/solver.h"
#include "tools/common/net_flags.h"
#include "tools/common/timing.h"

namespace mini {
namespace {

struct Wishes {
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  std::optional<int64_t> iterations;
  std::string json;
  bool brief = false;
};

void print_steps(const std::vector<StepTime>& steps) {
  std::vector<std::string> layers;
  std::map<std::string, std::array<double, 3>> by_pass;
  fmt::print("{:>10}  {:>10}  {:>15}  step\n", "starts at", "ms alone", "rate");
  for (const StepTime& step : steps) {
    const std::string rate =
        step.flops > 0 ? fmt::format("{:.2f} TFLOP/s", step.flops / step.milliseconds / 1e9)
                       : fmt::format("{:.0f} GB/s   ", step.bytes / step.milliseconds / 1e6);
    fmt::print("{:10.4f}  {:10.4f}  {:>15}  {}\n", step.start, step.milliseconds, rate, step.title);
    if (step.layer.empty()) continue;
    if (!by_pass.contains(step.layer)) layers.push_back(step.layer);
    by_pass[step.layer][static_cast<int>(step.pass)] += step.milliseconds;
  }
  fmt::print("\n{:>10}  {:>15}  layer\n", "forward ms", "backward ms");
  for (const std::string& layer : layers)
    fmt::print("{:10.4f}  {:15.4f}  {}\n", by_pass[layer][0], by_pass[layer][1], layer);
  fmt::print("\n");
}

void measure(BatchRunner& runner, const std::function<void()>& step, const char* what,
             const Wishes& wishes) {
  fill_inputs(runner);
  step();
  runner.drain();
  const double first =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - wishes.start).count();
  const int64_t iterations = wishes.iterations.value_or(50);
  const double whole = time_whole(runner, step, iterations);
  const DeviceState& device_state = runner.executor().device_state();
  const int64_t peak = device_state.device().peak_bytes();
  const std::vector<StepTime> steps = wishes.brief ? std::vector<StepTime>() : time_steps(runner);
  if (!wishes.brief) print_steps(steps);
  fmt::print(
      "{}\n{}: {:.4f} ms (median of 5 runs of {}), peak memory {}, first step after {:.1f} s\n",
      device_state.describe(), what, whole, iterations, byte_size(static_cast<double>(peak)),
      first);
  if (runner.plan().recomputed > 0) fmt::print("{}\n", headline(runner.net(), runner.plan()));
  if (wishes.json.empty()) return;
  nlohmann::ordered_json json{{"ms_per_step", whole},
                              {"peak_bytes", peak},
                              {"first_step_s", first},
                              {"run", device_state.describe()}};
  for (const StepTime& s : steps) {
    json["steps"].push_back({{"title", s.title},
                             {"layer", s.layer},
                             {"pass", name_of(s.pass)},
                             {"start_ms", s.start},
                             {"ms", s.milliseconds},
                             {"flops", s.flops},
                             {"bytes", s.bytes}});
  }
  write_file(wishes.json,
             json.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

int time_it(const Words& words) {
  CommandLine line(
      "mini_time", "Times a net: each step, each layer, and the whole. It writes no snapshot.",
      "  mini_time --model train_val.prototxt\n"
      "  mini_time --solver solver.prototxt --precision bf16 --brief --json time.json\n");
  std::string prototxt;
  std::string solver_file;
  Words weights;
  bool collectives = false;
  Wishes wishes;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "Time forward and backward of this net");
  line.text("--solver", solver_file, "FILE", "Time whole iterations, with the update");
  line.comma_list("--weights", weights, "A,B", "Use these weights files in place of the fillers");
  line.integer("--iterations", wishes.iterations, 1, "In each of five timed runs. Default: 50");
  line.flag("--collectives", collectives, "With --solver: take the path of several ranks, on one");
  line.flag("--brief", wishes.brief, "Time only the whole");
  line.text("--json", wishes.json, "FILE", "Also write the figures as JSON");
  flags.add_to(line, "TRAIN");
  if (!line.parse(words)) return 0;
  if (prototxt.empty() == solver_file.empty())
    usage_error("mini_time takes either --model or --solver", "give one of the two");
  if (collectives && solver_file.empty())
    usage_error("--collectives is given without --solver", "time a solver");
  if (!wishes.json.empty()) require_writable(wishes.json);

  quieten_log(true);
  if (!solver_file.empty()) {
    TrainingRequest request = flags.setup(solver_file, weights, "");
    request.with_tests = request.trains = request.examines = false;
    Ranks one(collectives);
    Solver solver(request, nullptr, one);
    measure(
        solver.train(), [&] { solver.step(); }, "Whole step", wishes);
    return 0;
  }
  const std::unique_ptr<Model> model = flags.model(prototxt, weights);
  model->request.backward = model->request.keep_diffs = true;
  BatchRunner& runner = model->start();
  runner.rehearse();
  const std::vector<Step>& steps = runner.plan().steps;
  const bool backward = std::any_of(steps.begin(), steps.end(), [](const Step& step) {
    return step.pass == Pass::backward && (step.op == nullptr || !step.layers.empty());
  });
  measure(
      runner, [&] { runner.run(); }, backward ? "Forward and backward" : "Forward", wishes);
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_time", time_it);

}  // namespace
}  // namespace mini
