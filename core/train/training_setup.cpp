#include "core/train/training_setup.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/data/image_source.h"
#include "core/model/class_names.h"
#include "core/model/confusion.h"
#include "core/model/named_arrays.h"
#include "core/model/starts.h"
#include "core/train/snapshots.h"

namespace mini {

TrainingSetup::TrainingSetup(const TrainingRequest& request) : turn_(request.turn) {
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
  spec = SolverSpec::read(prototxt, problems, request.net);
  if (!request.with_tests) spec.tests.clear();
  if (request.adjust) request.adjust(spec);
  settings = spec.completed(request.settings, turn_);

  if (request.trains && turn_.rank == 0 && !spec.snapshot_prefix.empty())
    attempt([&] { require_writable_place(Snapshots(spec.snapshot_prefix).state(spec.max_iter)); });
  if (request.trains && !prototxt.has("max_iter")) {
    attempt([&] {
      prototxt.refuse("", "max_iter is not set, so nothing would be trained",
                      "set it to the number of iterations");
    });
  }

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
    if (settings.level) train.level = settings.level;
    train.stages.insert(train.stages.end(), settings.stages.begin(), settings.stages.end());
    attempt([&] { add_net(*spec.train); });
  }
  for (const SolverSpec::NetSource& test : spec.tests) attempt([&] { add_net(test); });

  std::set<std::string> trained;
  std::vector<Report> zeros;
  if (keyed.size() == 1 + spec.tests.size()) {
    attempt([&] { require_loss(); });
    for (const Net& net : nets) {
      if (request.trains)
        attempt([&] {
          require_no_inputs(net,
                            "training reads its data from a Data, ImageData or HDF5Data layer");
        });
    }
    const std::vector<std::string>& weights =
        request.weights.empty() ? spec.weights : request.weights;
    inputs = weights;
    if (named && state) inputs.insert(inputs.end(), {state->path, state->weights});
    if (state) attempt([&] { resume(*state); });
    if (!named && !state && !weights.empty()) {
      attempt([&] {
        for (const std::string& line :
             load_weights(weights, keyed, parameters, request.reinit_changed).describe())
          notes.push_back(line);
      });
    }
    for (const auto& [key, array] : parameters.loaded) {
      if (std::ranges::any_of(array.values, [](float x) { return x != 0; })) trained.insert(key);
    }
    zeros = give_starts(keyed[0], parameters);
    attempt([&] { make_recipe(); });
    if (request.trains && problems.empty()) attempt([&] { require_room(); });
    attempt([&] { size_tests(); });
    if (request.with_tests) attempt([&] { find_best_output(); });
    prototxt.hint("keep_best");
  }
  throw_if_any(problems);

  for (const Node& node : nets[0].nodes) {
    for (const PortSpec& param : node.params)
      lacks_statistics |= param.updated && !trained.contains(keyed[0].keys[param.id]);
    // Nothing reads the sources yet.
    if (node.source && request.one_batch)
      std::const_pointer_cast<Source>(node.source)->period = node.batch_size;
  }
  if (request.examines) examine(std::move(trained), zeros);
  progress.solver_type = spec.type;
  progress.test_batches.resize(spec.tests.size());
  for (int64_t& batches : progress.test_batches) batches = std::max<int64_t>(batches, 0);
  warnings.insert(warnings.end(), spec.warnings.begin(), spec.warnings.end());
  for (const Options::Unread& option : prototxt.unread())
    warnings.push_back(
        {Code::no_effect, cat(option.where.str(), ": ", option.field, " has no effect")});
}

// Weights that are cut off from every loss would not learn from any other start either.
void TrainingSetup::examine(std::set<std::string> trained, const std::vector<Report>& zeros) {
  job = {keyed,         test_sizes,  prototxt,          spec.rule, progress.iteration,
         spec.max_iter, turn_.ranks, std::move(trained)};
  const std::vector<Report> found = health::check_nets(*job);
  for (const Report& warning : zeros) {
    const auto covers = [&](const Report& other) {
      return other.code == Code::no_gradient && other.layer == warning.layer;
    };
    if (std::ranges::none_of(found, covers)) warnings.push_back(warning);
  }
  warnings.insert(warnings.end(), found.begin(), found.end());
}

void TrainingSetup::add_net(const SolverSpec::NetSource& source) {
  const Net& net = nets.emplace_back(Net::build(source.prototxt, {source.state, *progress.seed}));
  keyed.push_back({&net, parameters.add(net)});
  for (const Report& warning : net.warnings) {
    if (std::ranges::count(warnings, warning.message, &Report::message) == 0)
      warnings.push_back(warning);
  }
}

void TrainingSetup::require_loss() const {
  if (std::ranges::any_of(nets[0].values,
                          [](const Value& value) { return value.loss_weight != 0; }))
    return;
  Report report{.code = Code::config_invalid,
                .message = "the train net has no loss, so there is nothing to learn",
                .help = "add a loss layer; a deploy net has none",
                .where = spec.train->prototxt.where()};
  if (const auto loss = std::ranges::find(nets[0].nodes, true, &Node::is_loss);
      loss != nets[0].nodes.end()) {
    report.message = "every loss has a loss_weight of 0, so there is nothing to learn";
    report.help = "remove the loss_weight, or set it above 0";
    report.where = loss->spec.options.where("loss_weight");
    loss->spec.blame(report);
  }
  throw Error(report);
}

// Even with no snapshot planned: a fault or a signal makes one.
void TrainingSetup::require_room() const {
  int64_t weights = std::ssize(recipe);
  int64_t histories = 0;
  int64_t framing = 0;  // at most
  for (const auto& [name, node] : weighted_layers(nets[0])) {
    for (const PortSpec& port : node->params) weights += 4 * port.shape.count();
  }
  for (const Node& node : nets[0].nodes) {
    framing += 1024 + std::ssize(node.spec.options.wire_format());
    for (const PortSpec& port : node.scratch)
      histories += port.carried ? 4 * port.shape.count() : 0;
  }
  for (const Param& param : nets[0].params)
    histories += spec.rule.optimizer.histories() * param.format.bytes();
  const int64_t largest = std::max(weights, histories);
  if (largest + framing > kLargestFile) {
    throw Error({.code = Code::size_overflow,
                 .message = cat("a snapshot's ", histories > weights ? "solver state" : "weights",
                                " would hold ", byte_size(static_cast<double>(largest)),
                                ", and Caffe's format holds less than 2 GiB"),
                 .help = weights + framing > kLargestFile
                             ? "use a smaller net"
                             : "use a smaller net, or SGD, which keeps one history and not two",
                 .where = prototxt.where()});
  }
  try {
    if (turn_.rank == 0)
      require_writable_place(spec.snapshot_prefix + "_iter_N", largest, weights + histories);
  } catch (Error& error) {
    error.because = cat("a snapshot takes ", byte_size(static_cast<double>(weights + histories)));
    throw;
  }
}

// The first test net's inputs. Without one, the train net's, under the options of its TEST phase.
void TrainingSetup::make_recipe() {
  NetState state = spec.train->state;
  Recipe made = recipe_of_outputs(spec.train->prototxt, state);
  for (size_t i = 1; i < nets.size(); ++i) {
    for (const Report& warning : match_classes(nets[i], made.classes)) warnings.push_back(warning);
  }
  state.phase = Phase::test;
  const std::vector<LayerSpec> untested =
      nets.size() > 1 ? std::vector<LayerSpec>() : select_layers(spec.train->prototxt, state);
  for (const Node& node : nets[nets.size() > 1 ? 1 : 0].nodes) {
    const auto* images = dynamic_cast<const ImageSource*>(node.source.get());
    if (images == nullptr) continue;
    ImageRecipe& input = made.inputs.emplace_back(images->recipe(node.spec.tops[0]));
    for (const LayerSpec& layer : untested) {
      if (!layer.bottoms.empty() || layer.tops.empty() || layer.tops[0] != input.blob) continue;
      const ImageRecipe tested = input.overlaid_with(layer);
      if (tested.transform.mean_file.empty() || tested.transform.mean_image) input = tested;
    }
  }
  recipe = made.json();
  classes = made.classes;
}

void TrainingSetup::size_tests() {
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

void TrainingSetup::find_best_output() {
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

void TrainingSetup::resume(StateFile& state) {
  Loading loading;
  try {
    state.require_its_weights();
    loading = load_weights({state.weights}, {keyed[0]}, parameters);
    loading.require_complete("");
  } catch (Error& error) {
    const std::string help =
        "a snapshot resumes only the net that made it: to start from its weights, use --weights, "
        "and rename the layers that differ";
    if (error.code == Code::weights_mismatch) error.help = help;
    if (error.because.empty()) error.because = cat(state.path, " names these weights");
    for (Report& report : error.further) report.help = help;
    throw;
  }
  state.load_histories(keyed[0], loading.stored, spec.type, spec.rule.optimizer.histories(),
                       parameters);
  resumed_from = state.path;
  notes.push_back(cat("Resuming from ", state.path));
  if (progress.iteration >= spec.max_iter && prototxt.has("max_iter")) {
    warnings.push_back(
        {Code::nothing_to_train, cat("There is nothing left to train: the state is at iteration ",
                                     progress.iteration, ", and max_iter is ", spec.max_iter,
                                     ". Raise max_iter, or fine-tune with --weights")});
  }
}

PlanRequest TrainingSetup::plan_request(int net) const {
  PlanRequest request = mini::plan_request(settings, cat("net", net), keyed[net].keys);
  request.backward = net == 0;
  if (net == 0) request.update = spec.rule;
  if (net == 0) request_kept(nets[0], settings.keep, request);
  if (const Node* judge = net == 1 && job ? find_judge(nets[1]) : nullptr)
    request.kept_values = {judge->bottoms[0].id, judge->bottoms[1].id};
  request.turn = turn_;
  return request;
}

}  // namespace mini
