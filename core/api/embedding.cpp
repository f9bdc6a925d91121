#include "core/api/embedding.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/config/prototxt.h"
#include "core/model/model.h"
#include "core/model/named_arrays.h"
#include "core/train/solver.h"

namespace mini {
namespace {

[[noreturn]] void refuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

void give(BatchRunner& runner, const Net& net, std::vector<Arrays> batches, int64_t needed,
          const char* option, const char* call) {
  if (std::ssize(batches) != needed && !(batches.empty() && net.inputs().empty())) {
    refuse(cat(option, " is ", needed, ", and ", call, "() was given ", batches.size()),
           "give one set of inputs for each batch of the iteration");
  }
  for (const Arrays& inputs : batches) require_inputs(net, inputs);
  runner.inputs().give(std::move(batches));
}

}  // namespace

// It has a model or a solver.
struct LiveNet::Parts {
  std::shared_ptr<LogSink> log;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
  std::optional<Model> model;
  std::optional<Solver> solver;
  std::shared_ptr<const Recipe> recipe;
  std::optional<NamedArrays> arrays;

  auto enter() {
    warnings->listen();
    return (model ? model->device_state() : solver->device_state()).device().enter();
  }
};

LiveNet::LiveNet(const Settings& settings) : parts_(std::make_unique<Parts>()) {
  parts_->log = redirect_log(settings.log);
  parts_->warnings->choose(settings.allow, settings.deny);
  parts_->warnings->listen();
  for (const std::string& plugin : settings.plugins) load_plugin(plugin);
}

LiveNet::LiveNet(LiveNet&&) noexcept = default;
LiveNet& LiveNet::operator=(LiveNet&&) noexcept = default;
LiveNet::~LiveNet() = default;

std::vector<std::string> LiveNet::parameters() const { return parts_->arrays->parameters(); }

std::vector<Report> LiveNet::warnings() const { return parts_->warnings->given(); }

Array LiveNet::read(const std::string& name) const {
  const auto on_device = parts_->enter();
  return parts_->arrays->read(name);
}

void LiveNet::write(const std::string& parameter, const Array& array) {
  const auto on_device = parts_->enter();
  parts_->arrays->write(parameter, array);
  if (parts_->solver) parts_->solver->distrust_weights();
}

Network::Network(const std::string& prototxt, const std::vector<std::string>& weights,
                 const Settings& settings)
    : LiveNet(settings) {
  start(read_prototxt(Prototxt::net, prototxt), weights, settings);
}

Network::Network(const Options& net, const std::vector<std::string>& weights,
                 const Settings& settings)
    : LiveNet(settings) {
  start(net, weights, settings);
}

void Network::start(const Options& net, const std::vector<std::string>& weights,
                    const Settings& settings) {
  Model& model = parts_->model.emplace(
      net, NetRequest{{Phase::test, settings.level, settings.stages}}, weights, settings);
  if (!weights.empty())
    model.loading().require_complete("give the weights that were trained with this net");
  parts_->recipe = read_recipe(weights);
  request_kept(model.net(), settings.keep, model.request);
  model.start();
  parts_->arrays.emplace(model.keyed(), model.device_state());
  throw_denied_warnings();
}

Arrays Network::forward(const Arrays& inputs) {
  const auto on_device = parts_->enter();
  BatchRunner& runner = parts_->model->runner();
  const int64_t batch = runner.batch();
  try {
    Arrays outputs = parts_->model->evaluate(inputs);
    throw_denied_warnings();
    parts_->arrays->collect(runner);
    return outputs;
  } catch (const Error& error) {
    if (!is_fatal(error)) runner.seek(batch + 1);
    throw;
  }
}

Array Network::prepare(const std::string& image, const std::string& input) const {
  const Net& net = parts_->model->net();
  if (input.empty() && net.inputs().size() != 1)
    refuse(cat("the net has ", counted(std::ssize(net.inputs()), "input")),
           "give it an Input layer, and name the top that takes images");
  const Value& value = net.values[input.empty() ? net.inputs()[0] : net.value_named(input)];
  const ImageRecipe* recipe = parts_->recipe->input_for(value.name);
  if (recipe == nullptr || !recipe->pixels || value.shape.rank() != 4 ||
      value.shape[1] != recipe->usual[0]) {
    refuse(cat("the weights do not say how an image is prepared for ", value.name),
           "prepare it as in training, and give the array to forward()");
  }
  return recipe->fitted_to(value.shape.slice(1)).prepare(image);
}

const std::vector<std::string>& Network::classes() const { return parts_->recipe->classes; }

Trainer::Trainer(const std::string& solver, const Start& start, const Settings& settings)
    : LiveNet(settings) {
  Solver& made = parts_->solver.emplace(TrainingRequest{.solver = solver,
                                                        .weights = start.weights,
                                                        .snapshot = start.snapshot,
                                                        .settings = settings,
                                                        .net = start.net,
                                                        .with_tests = start.tests,
                                                        .trains = false});
  parts_->arrays.emplace(made.setup().keyed[0], made.device_state());
}

float Trainer::step(std::vector<Arrays> batches) {
  const auto on_device = parts_->enter();
  Solver& solver = *parts_->solver;
  throw_denied_warnings();  // of the step before, so that a step which throws has changed nothing
  give(solver.train(), solver.setup().nets[0], std::move(batches),
       solver.setup().spec.rule.iter_size, "iter_size", "step");
  try {
    solver.step();
    solver.drain();
  } catch (Error& error) {
    solver.explain(error);
    if (!is_fatal(error)) solver.recover(false);
    throw;
  }
  parts_->arrays->collect(solver.train());
  return solver.smoothed_loss();
}

void Trainer::skip() {
  const auto on_device = parts_->enter();
  parts_->solver->recover(true);
}

int64_t Trainer::iteration() const { return parts_->solver->iteration(); }

float Trainer::rate() const {
  const auto on_device = parts_->enter();
  return parts_->solver->clock().last_rate;
}

Arrays Trainer::test(std::vector<Arrays> batches, int number) {
  const auto on_device = parts_->enter();
  Solver& solver = *parts_->solver;
  const TrainingSetup& setup = solver.setup();
  if (number < 0 || number >= std::ssize(setup.test_sizes)) {
    refuse(cat("there is no test net ", number),
           "give the solver a test_iter, and start the Trainer with {.tests = true}");
  }
  const Net& net = setup.nets[number + 1];
  give(solver.test_runner(number), net, std::move(batches), setup.test_sizes[number].batches,
       "test_iter", "test");
  const TestResult result = solver.test(number, [] { return true; }).value();
  throw_denied_warnings();
  Arrays named;
  for (size_t i = 0; i < result.means.size(); ++i)
    named[net.values[net.outputs[i]].name] = result.means[i];
  for (const Metric& metric : result.scorecard.metrics())
    named[metric.name] = {{}, {static_cast<float>(metric.value)}};
  return named;
}

std::string Trainer::save() {
  const auto on_device = parts_->enter();
  parts_->solver->snapshot();
  parts_->solver->settle_files();
  return parts_->solver->last_snapshot();
}

}  // namespace mini
