#include "core/train/job.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/train/snapshots.h"

namespace mini {

Job::Job(const JobRequest& request) : turn_(request.turn) {
  std::vector<Report> problems;
  const auto attempt = [&](const auto& part) {
    try {
      part();
    } catch (const Error& error) {
      problems.push_back(error);
      problems.insert(problems.end(), error.further.begin(), error.further.end());
    }
  };
  const bool newest = request.snapshot == "auto";
  const bool named = !newest && !request.snapshot.empty();
  if (named && !request.weights.empty()) {
    throw Error({.code = Code::usage,
                 .message = "both --snapshot and --weights are given",
                 .help = "use --snapshot to resume, or --weights to fine-tune"});
  }
  prototxt = read_prototxt(Prototxt::solver, request.solver);
  spec = SolverSpec::read(prototxt, problems);
  if (!request.with_tests) spec.tests.clear();
  settings = spec.completed(request.settings, turn_);

  if (request.trains && turn_.rank == 0 && !spec.snapshot_prefix.empty())
    attempt([&] { require_writable_place(spec.snapshot_prefix + "_iter_N"); });

  std::optional<StateFile> state;
  if (named) attempt([&] { state = StateFile::read(request.snapshot); });
  if (newest) attempt([&] { state = Snapshots(spec.snapshot_prefix).newest_whole(warnings); });
  if (newest && !state)
    notes.push_back(cat("Starting afresh: ", spec.snapshot_prefix, " has no whole snapshot"));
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
    if (!named && !state && !weights.empty()) {
      attempt([&] {
        for (const std::string& line :
             load_weights(weights, keyed, parameters, request.reinit_changed).describe())
          notes.push_back(line);
      });
    }
    attempt([&] { size_tests(); });
    if (request.with_tests) attempt([&] { find_best_output(); });
    prototxt.hint("keep_best");
  }
  throw_if_any(problems);

  for (const Node& node : nets[0].nodes) {
    for (const PortSpec& param : node.params) {
      const auto loaded = parameters.loaded.find(keyed[0].keys[param.id]);
      lacks_statistics |= param.updated && (loaded == parameters.loaded.end() ||
                                            loaded->second == Array::zeros(loaded->second.shape));
    }
  }
  progress.solver_type = spec.type;
  progress.test_batches.resize(spec.tests.size());
  for (int64_t& batches : progress.test_batches) batches = std::max<int64_t>(batches, 0);
  warnings.insert(warnings.end(), spec.warnings.begin(), spec.warnings.end());
  for (const Options::Unread& option : prototxt.unread())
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

void Job::size_tests() {
  for (size_t i = 0; i < spec.tests.size(); ++i) {
    const std::optional<TestSize> whole = TestSize::whole_set(nets[i + 1]);
    if (spec.tests[i].batches == 0 && !whole) {
      prototxt.refuse(
          "test_whole_set",
          cat("test net ", i, " has no dataset, or several that differ in size or batch_size"),
          "give test_iter in place of test_whole_set");
    }
    test_sizes.push_back(spec.tests[i].batches == 0 ? *whole : TestSize{spec.tests[i].batches});
    for (const std::string& line : test_sizes.back().shortfalls(nets[i + 1]))
      notes.push_back(line + "; test_whole_set: true reads each once");
  }
}

void Job::find_best_output() {
  if (!prototxt.has("keep_best")) return;
  if (spec.tests.empty())
    prototxt.refuse("keep_best", "keep_best has no test to go by",
                    "set test_interval, and test_whole_set or test_iter");
  const std::string wanted = prototxt.text("keep_best");
  const Net& net = nets[1];
  std::vector<std::string> names;
  for (int k = 0; k < std::ssize(net.outputs); ++k) {
    const Value& output = net.values[net.outputs[k]];
    if (output.shape.count() == 1 && names.emplace_back(output.name) == wanted) best_output = k;
  }
  if (best_output) return;
  prototxt.refuse("keep_best",
                  cat("the test net has no output \"", wanted, "\" that is one number"),
                  suggest(wanted, names, "use one of " + join(names)));
}

void Job::resume(StateFile& state) {
  try {
    state.require_its_weights();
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
  resumed_from = state.path;
  notes.push_back(cat("Resuming from ", state.path));
}

PlanRequest Job::plan_request(int net) const {
  PlanRequest request = mini::plan_request(settings, cat("net", net), keyed[net].keys);
  request.backward = net == 0;
  if (net == 0) request.update = spec.rule;
  request.turn = turn_;
  return request;
}

}  // namespace mini
