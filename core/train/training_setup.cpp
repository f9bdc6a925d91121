#include "core/train/training_setup.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/config/overrides.h"
#include "core/config/prototxt.h"
#include "core/data/image_source.h"
#include "core/model/class_names.h"
#include "core/model/named_arrays.h"
#include "core/model/starts.h"
#include "core/train/epochs.h"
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
  read_solver(request, problems);
  settings = spec.completed(request.settings, turn_);

  if (request.trains && turn_.rank == 0 && !spec.snapshot_prefix.empty())
    attempt([&] { require_writable_place(Snapshots(spec.snapshot_prefix).state(spec.max_iter)); });
  if (request.trains) attempt([&] { require_length(); });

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
    attempt([&] {
      add_net(*spec.train, request.frozen);
      note_frozen(request.frozen);
      count_epochs(request, problems);
    });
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
    choose_format();
    if (request.trains && problems.empty()) attempt([&] { require_room(); });
    attempt([&] { size_tests(); });
    if (request.with_tests) attempt([&] { find_measure(); });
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

// Until the train net is there, an epoch counts as one iteration.
void TrainingSetup::read_solver(const TrainingRequest& request, std::vector<Report>& problems) {
  Overrides changes(overrides = request.overrides);
  as_written_ = changes.on_solver(
      request.own_solver ? request.own_solver : read_prototxt(Prototxt::solver, request.solver));
  prototxt = in_iterations(as_written_, 1);
  spec = SolverSpec::read(prototxt, problems, request.net);
  if (spec.train) {
    spec.train->prototxt = changes.on_net(spec.train->prototxt);
    for (SolverSpec::NetSource& test : spec.tests) test.prototxt = changes.on_net(test.prototxt);
    changes.require_all_used();
  }
  if (!overrides.empty()) notes.push_back("Set on the command line: " + join(overrides, " "));
  if (!request.with_tests) spec.tests.clear();
  if (request.adjust) request.adjust(spec);
}

void TrainingSetup::count_epochs(const TrainingRequest& request, std::vector<Report>& problems) {
  const std::string field = field_in_epochs(as_written_);
  if (field.empty() || !problems.empty()) return;
  const auto data =
      std::ranges::find_if(nets[0].nodes, [](const Node& node) { return node.source != nullptr; });
  if (data == nets[0].nodes.end())
    as_written_.refuse(field, "the train net reads no dataset, and so has no epochs",
                       "give the length in iterations");
  const int64_t epoch =
      ceil_div(data->source->size(), data->batch_size * spec.rule.iter_size * turn_.ranks);
  notes.push_back(cat("An epoch of ", counted(data->source->size(), "record"), " has ",
                      counted(epoch, "iteration")));

  prototxt = in_iterations(as_written_, epoch);
  SolverSpec exact = SolverSpec::read(prototxt, problems, request.net);
  exact.train = spec.train;
  exact.tests = spec.tests;
  spec = std::move(exact);
  if (request.adjust) request.adjust(spec);
}

void TrainingSetup::note_frozen(const std::vector<std::string>& patterns) {
  std::vector<std::string> names;
  std::vector<std::string> frozen;
  for (const auto& [name, node] : weighted_layers(nets[0])) {
    names.push_back(name.first);
    if (node->spec.frozen) frozen.push_back(name.first);
  }
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(
            names, [&](const std::string& name) { return matches_pattern(name, pattern); }))
      continue;
    throw Error({.code = Code::usage,
                 .message = cat("--freeze ", pattern, " matches no layer that has weights"),
                 .help = suggest(pattern, names,
                                 "* stands for any text; the layers are " + abridged(names))});
  }
  if (!frozen.empty()) notes.push_back("Frozen: " + abridged(frozen));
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

void TrainingSetup::add_net(const SolverSpec::NetSource& source,
                            const std::vector<std::string>& frozen) {
  const Net& net = nets.emplace_back(Net::build(
      source.prototxt, {.state = source.state, .seed = *progress.seed, .frozen = frozen}));
  keyed.push_back({&net, parameters.add(net)});
  for (const Report& warning : net.warnings) {
    if (std::ranges::count(warnings, warning.message, &Report::message) == 0)
      warnings.push_back(warning);
  }
}

void TrainingSetup::require_trainable() const {
  require_length();
  require_room();
}

void TrainingSetup::require_length() const {
  if (prototxt.has("max_iter")) return;
  prototxt.refuse("", "max_iter is not set, so nothing would be trained",
                  "set it to the number of iterations");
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

std::array<int64_t, 3> TrainingSetup::snapshot_sizes() const {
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
    histories += (spec.rule.optimizer.histories() + (spec.rule.ema_decay > 0 ? 1 : 0)) *
                 param.format.bytes();
  return {weights, histories, framing};
}

void TrainingSetup::choose_format() {
  const auto [weights, histories, framing] = snapshot_sizes();
  if (std::max(weights, histories) + framing <= kLargestFile ||
      std::exchange(spec.snapshot_format, kSafetensors) == kSafetensors)
    return;
  notes.emplace_back("Snapshots are written as safetensors: Caffe's format holds less than 2 GiB");
}

// Even with no snapshot planned: a fault or a signal makes one.
void TrainingSetup::require_room() const {
  const auto [weights, histories, framing] = snapshot_sizes();
  const int64_t largest = std::max(weights, histories);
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
    std::optional<TestSize> whole = TestSize::whole_set(nets[i + 1]);
    if (!whole && !nets[i + 1].inputs().empty()) whole = {TestSize::kUntilTheEnd};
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

void TrainingSetup::find_measure() {
  for (const auto& [field, given] : {std::pair("keep_best", prototxt.has("keep_best")),
                                     std::pair("stop_patience", spec.stop_patience > 0),
                                     std::pair("lr_policy", spec.plateau_patience > 0)}) {
    if (given && spec.tests.empty())
      prototxt.refuse(field, cat(field, " has no test to go by"),
                      "set test_interval, and test_whole_set or test_iter");
  }
  if (!prototxt.has("keep_best")) {
    const bool waits = spec.stop_patience + spec.plateau_patience > 0;
    if (!waits ||
        std::ranges::any_of(nets[1].values, [](const Value& v) { return v.loss_weight != 0; }))
      return;
    prototxt.refuse(spec.stop_patience > 0 ? "stop_patience" : "lr_policy",
                    "the test net has no loss to go by",
                    "name one of its outputs or metrics as keep_best");
  }
  const std::string wanted = prototxt.text("keep_best");
  std::vector<std::string> names;
  for (const Metric& number : TestResult(nets[1]).numbers()) {
    if (names.emplace_back(number.name) == wanted) keep_best = wanted;
  }
  if (keep_best) return;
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

KeyedNet TrainingSetup::averaged(int net) const {
  std::set<std::string> changing;
  for (const Node& node : nets[0].nodes) {
    for (const PortSpec& port : node.params) {
      if (spec.rule.ema_decay > 0 && (port.updated || nets[0].params[port.id].learns()))
        changing.insert(keyed[0].keys[port.id]);
    }
  }
  KeyedNet result = keyed[net];
  for (std::string& key : result.keys) key += changing.contains(key) ? "/average" : "";
  return result;
}

PlanRequest TrainingSetup::plan_request(int net) const {
  PlanRequest request =
      mini::plan_request(settings, cat("net", net), net == 0 ? keyed[0].keys : averaged(net).keys);
  if (net == 0) {
    request.backward = true;
    request.update = spec.rule;
    request.average_keys = averaged(0).keys;
    request_kept(nets[0], settings.keep, request);
  } else {
    Scorecard(nets[net]).ask(request);
  }
  request.turn = turn_;
  return request;
}

}  // namespace mini
