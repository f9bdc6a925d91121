#include "core/api/embedding.h"

#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/model/model.h"
#include "core/train/solver.h"

namespace mini {

Network::Network(const std::string& prototxt, const std::vector<std::string>& weights,
                 const Settings& settings)
    : model_(std::make_unique<Model>(read_prototxt(Prototxt::net, prototxt), NetRequest{}, weights,
                                     settings)) {
  if (!weights.empty())
    model_->loading().require_complete("give the weights that were trained with this net");
  model_->start();
}

Network::Network(Network&&) noexcept = default;
Network& Network::operator=(Network&&) noexcept = default;
Network::~Network() = default;

Arrays Network::forward(const Arrays& inputs) {
  const auto on_device = model_->device_state().device().enter();
  BatchRunner& runner = model_->runner();
  const int64_t batch = runner.batch();
  try {
    return model_->evaluate(inputs);
  } catch (const Error& error) {
    if (!is_fatal(error)) runner.seek(batch + 1);
    throw;
  }
}

Trainer::Trainer(const std::string& solver, const Start& start, const Settings& settings)
    : solver_(std::make_unique<Solver>(TrainingRequest{.solver = solver,
                                                       .weights = start.weights,
                                                       .snapshot = start.snapshot,
                                                       .settings = settings,
                                                       .with_tests = false,
                                                       .trains = false})) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

float Trainer::step(std::vector<Arrays> batches) {
  const auto on_device = solver_->device_state().device().enter();
  const Net& net = solver_->setup().nets[0];
  const int64_t needed = solver_->setup().spec.rule.iter_size;
  if (std::ssize(batches) != needed && !(batches.empty() && net.inputs().empty())) {
    throw Error({.code = Code::usage,
                 .message = cat("iter_size is ", needed, ", and step() was given ", batches.size()),
                 .help = "give one set of inputs for each batch of the iteration"});
  }
  for (const Arrays& inputs : batches) require_inputs(net, inputs);
  solver_->train().inputs().give(std::move(batches));
  try {
    solver_->step();
    solver_->drain();
  } catch (const Error& error) {
    if (!is_fatal(error)) solver_->recover(false);
    throw;
  }
  return solver_->smoothed_loss();
}

void Trainer::skip() {
  const auto on_device = solver_->device_state().device().enter();
  solver_->recover(true);
}

int64_t Trainer::iteration() const { return solver_->iteration(); }

std::string Trainer::save() {
  const auto on_device = solver_->device_state().device().enter();
  solver_->snapshot();
  solver_->settle_files();
  return solver_->last_snapshot();
}

}  // namespace mini
