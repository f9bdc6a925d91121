#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/api/drawing.h"
#include "core/api/seeded_net.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/model/summary.h"
#include "core/plan/memory_report.h"
#include "core/train/solver.h"
#include "tools/common/data_scan.h"
#include "tools/common/experiments.h"
#include "tools/common/net_flags.h"

namespace mini {
namespace {

struct Wishes {
  std::string shapes;
  std::string drawing;
  bool scan_data = false;
  bool show_plan = false;
  bool overfit = false;
  bool find_rate = false;

  bool of_nets() const { return scan_data || show_plan || !shapes.empty() || !drawing.empty(); }
};

void print(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) fmt::print("{}\n", line);
}

void write_shapes(const std::string& path, const Net& net) {
  nlohmann::json json = nlohmann::json::object();
  for (const auto& [name, id] : net.blobs) json[name] = net.values[id].shape.dims();
  write_file(path, json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

// The memory is held against a device only when the command line names one.
void check_nets(const std::vector<const Net*>& nets, const std::vector<PlanRequest>& requests,
                const Settings& settings, const Wishes& wishes) {
  std::optional<DeviceState> device_state;
  if (settings.device != DeviceChoice::automatic) device_state.emplace(settings);

  std::deque<Plan> plans;
  std::vector<PlannedNet> planned;
  for (size_t i = 0; i < nets.size(); ++i) {
    PlanRequest request = requests[i];
    request.memory = device_state ? device_state->free_bytes() : settings.memory_limit;
    const Plan& plan = plans.emplace_back(make_plan(*nets[i], request));
    planned.push_back({nets[i], &plan});
    fmt::print("{}\n", headline(*nets[i], plan));
    print(layer_table(*nets[i]));
    fmt::print("{}\n", wishes.show_plan ? plan.str() : "");
  }
  fmt::print("Memory: {}, and the libraries' workspace\n",
             byte_size(static_cast<double>(memory_needed(planned))));
  if (!wishes.shapes.empty()) write_shapes(wishes.shapes, *nets[0]);
  if (!wishes.drawing.empty()) write_file(wishes.drawing, drawing_of(*nets[0]));
  if (device_state)
    require_memory(planned, device_state->free_bytes(), device_state->device().name());
  if (settings.memory_limit) require_memory(planned, *settings.memory_limit, "--memory-limit");

  if (!wishes.scan_data) return;
  const DataScan scan = scan_data(nets, requests[0].update ? requests[0].update->iter_size : 1);
  print(scan.lines);
  throw_if_any(scan.problems);
}

bool has_custom_layers(const Net& net) {
  return std::ranges::any_of(net.nodes, [](const Node& node) { return !node.type->built_in; });
}

// A batch that cannot be audited has a fault, which running it reports.
void audit(BatchRunner& runner) {
  if (!runner.net().inputs().empty()) runner.inputs().give({batch_of(seeded_inputs(runner.net()))});
  runner.run();
  runner.drain();
}

void check_machine(Settings settings) {
  const DeviceState host({.device = DeviceChoice::cpu});
  fmt::print("CPU: fits this build ({}), {} free\n", MINI_CPU_ARCH,
             byte_size(static_cast<double>(host.device().free_bytes())));
  if (settings.device == DeviceChoice::cpu) return;
  int count = 0;
  try {
    count = gpu_backend().count();
  } catch (const Error& error) {
    if (error.code != Code::no_device || settings.device == DeviceChoice::gpu) throw;
    fmt::print("GPU: none, since {}\n", error.message);
  }
  const std::optional<int> only = settings.gpu;
  for (int i = 0; i < (only ? 1 : count); ++i) {
    settings.device = DeviceChoice::gpu;
    settings.gpu = only.value_or(i);
    const DeviceState device_state(settings);
    const Device& gpu = device_state.device();
    fmt::print("{}: fits this build, {} free; {}\n", gpu.name(),
               byte_size(static_cast<double>(gpu.free_bytes())), gpu.versions());
  }
}

int check(const Words& words) {
  CommandLine line(
      "mini_check",
      "Finds every problem that it can without training. With no file, it checks the machine.",
      "  mini_check --solver solver.prototxt --scan-data\n"
      "  mini_check --model deploy.prototxt --weights net.caffemodel\n"
      "  mini_check --device gpu\n");
  std::string solver_file;
  std::string prototxt;
  Words weights;
  std::string snapshot;
  Wishes wishes;
  NetFlags flags;
  line.text("--solver", solver_file, "FILE", "Check a solver and its nets");
  line.text("--model", prototxt, "FILE", "Or one phase of a net");
  line.comma_list("--weights", weights, "A,B", "Check that these weights files fit");
  line.text("--snapshot", snapshot, "FILE", "Check that this .solverstate fits");
  line.flag("--scan-data", wishes.scan_data,
            "Read whole datasets: list bad records, and count the labels");
  line.text("--shapes", wishes.shapes, "FILE", "Write the shape of each blob as JSON");
  line.text("--draw", wishes.drawing, "FILE.svg", "Draw the net, with its shapes");
  line.flag("--plan", wishes.show_plan, "Print the steps that would run");
  line.flag("--overfit", wishes.overfit,
            "Can the net learn one batch? If not, where does the signal stop?");
  line.flag("--find-rate", wishes.find_rate, "Sweep the learning rate, and suggest a base_lr");
  flags.add_to(line, "TEST");
  if (!line.parse(words)) return 0;
  if (!solver_file.empty() && !prototxt.empty())
    usage_error("both --solver and --model are given", "give one of the two");
  if (solver_file.empty() && !snapshot.empty())
    usage_error("--snapshot is given without --solver", "add the solver that wrote it");

  if (wishes.overfit || wishes.find_rate) {
    if (solver_file.empty() || !snapshot.empty() || wishes.of_nets())
      usage_error(
          "--overfit and --find-rate need --solver, and take no --snapshot, --scan-data, --plan, "
          "--shapes or --draw",
          "to start from trained weights, use --weights");
    const TrainingRequest request = flags.setup(solver_file, weights, "");
    quieten_log(true);
    const bool learnt = !wishes.overfit || overfit_one_batch(request);
    return (!wishes.find_rate || find_rate(request)) && learnt ? 0 : 1;
  }
  if (!solver_file.empty()) {
    const TrainingSetup setup(flags.setup(solver_file, weights, snapshot));
    std::vector<const Net*> nets;
    std::vector<PlanRequest> requests;
    for (const Net& net : setup.nets) {
      requests.push_back(setup.plan_request(static_cast<int>(nets.size())));
      nets.push_back(&net);
    }
    print(setup.notes);
    for (const Report& warning : setup.warnings) log_warning(warning);
    check_nets(nets, requests, flags.settings(), wishes);
    for (const Report& warning : health::check_data(*setup.job, wishes.scan_data))
      log_warning(warning);
    if (std::ranges::any_of(setup.nets, has_custom_layers)) {
      TrainingRequest request = flags.setup(solver_file, weights, snapshot);
      request.settings.debug = true;
      request.trains = request.examines = false;
      quieten_log(true);
      Solver solver(request);
      audit(solver.train());
    }
  } else if (!prototxt.empty()) {
    const std::unique_ptr<Model> model = flags.model(prototxt, weights);
    model->request.backward = model->request.keep_diffs = model->net().phase == Phase::train;
    if (!weights.empty()) print(model->loading().describe());
    check_nets({&model->net()}, {model->request}, flags.settings(), wishes);
    if (has_custom_layers(model->net())) {
      Settings debug = flags.settings();
      debug.debug = true;
      Model audited(model->prototxt(), {flags.state()}, weights, debug);
      audited.request.backward = audited.request.keep_diffs = model->request.backward;
      audit(audited.start());
    }
  } else if (wishes.of_nets() || !weights.empty()) {
    usage_error("there is no net to check", "add --solver or --model");
  } else {
    check_machine(flags.settings());
  }
  throw_denied_warnings();
  const int64_t warnings = std::ssize(Warnings::present()->given());
  fmt::print("{}\n",
             warnings == 0 ? "No problem found" : "No error, but " + counted(warnings, "warning"));
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_check", check);

}  // namespace
}  // namespace mini
