#include "core/train/job.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"

namespace mini {

Job::Job(const JobRequest& request) {
  std::vector<Report> problems;
  const auto attempt = [&](const auto& part) {
    try {
      part();
    } catch (const Error& error) {
      problems.push_back(error);
      problems.insert(problems.end(), error.further.begin(), error.further.end());
    }
  };
  if (!request.snapshot.empty() && !request.weights.empty()) {
    throw Error({.code = Code::usage,
                 .message = "both --snapshot and --weights are given",
                 .help = "use --snapshot to resume, or --weights to fine-tune"});
  }
  const Options solver = read_prototxt(Prototxt::solver, request.solver);
  spec = SolverSpec::read(solver, problems);
  if (!request.with_tests) spec.tests.clear();
  settings = spec.completed(request.settings);

  if (request.trains && !spec.snapshot_prefix.empty())
    attempt([&] { require_writable_place(spec.snapshot_prefix + "_iter_N"); });

  std::optional<StateFile> state;
  if (!request.snapshot.empty()) attempt([&] { state = StateFile::read(request.snapshot); });
  if (state) progress = state->progress;
  if (!settings.seed) settings.seed = progress.seed ? progress.seed : spec.seed;
  if (!settings.seed) settings.seed = request.default_seed;
  progress.seed = settings.seed = settings.seed_or_default();

  if (spec.train) {
    NetState& train = spec.train->state;
    if (request.level) train.level = request.level;
    train.stages.insert(train.stages.end(), request.stages.begin(), request.stages.end());
    attempt([&] { add_net(*spec.train); });
  }
  for (const SolverSpec::NetSource& test : spec.tests) attempt([&] { add_net(test); });

  if (keyed.size() == 1 + spec.tests.size()) {
    const auto is_loss = [](const Value& value) { return value.loss_weight != 0; };
    if (std::none_of(nets[0].values.begin(), nets[0].values.end(), is_loss)) {
      problems.push_back({.code = Code::config_invalid,
                          .message = "the train net has no loss, so there is nothing to learn",
                          .help = "add a loss layer; a deploy net has none",
                          .where = spec.train->prototxt.where()});
    }
    for (const Net& net : nets) {
      if (request.trains)
        attempt([&] {
          require_no_inputs(net,
                            "training reads its data from a Data, ImageData or HDF5Data layer");
        });
    }
    const std::vector<std::string>& weights =
        request.weights.empty() ? spec.weights : request.weights;
    if (state) attempt([&] { resume(*state); });
    if (request.snapshot.empty() && !weights.empty())
      attempt([&] { notes = load_weights(weights, keyed, parameters).describe(); });
  }
  throw_if_any(problems);

  progress.solver_type = spec.type;
  progress.test_batches.resize(spec.tests.size());
  warnings.insert(warnings.end(), spec.warnings.begin(), spec.warnings.end());
  for (const Options::Unread& option : solver.unread())
    warnings.push_back(cat(option.where.str(), ": ", option.field, " has no effect"));
}

void Job::add_net(const SolverSpec::NetSource& source) {
  const Net& net = nets.emplace_back(Net::build(source.prototxt, {source.state, *progress.seed}));
  keyed.push_back({&net, parameters.add(net)});
  for (const std::string& warning : net.warnings) {
    if (std::find(warnings.begin(), warnings.end(), warning) == warnings.end())
      warnings.push_back(warning);
  }
}

void Job::resume(StateFile& state) {
  try {
    load_weights({state.weights}, {keyed[0]}, parameters).require_complete("");
  } catch (Error& error) {
    const std::string help =
        "a snapshot resumes only the net that made it: to start from its weights, use --weights, "
        "and rename the layers that differ";
    if (error.code == Code::weights_mismatch) error.help = help;
    if (error.because.empty()) error.because = cat(state.path, " names these weights");
    for (Report& report : error.further) report.help = help;
    throw;
  }
  state.load_histories(keyed[0], spec.type, spec.rule.optimizer.histories(), parameters);
  notes.push_back(cat("Resuming from ", state.path));
}

PlanRequest Job::plan_request(int net) const {
  PlanRequest request = mini::plan_request(settings, cat("net", net), keyed[net].keys);
  request.backward = net == 0;
  if (net == 0) request.update = spec.rule;
  if (net > 0) request.summed_batches = spec.tests[net - 1].batches;
  return request;
}

}  // namespace mini
