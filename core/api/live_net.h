// What stands behind a Network or a Trainer.
#pragma once

#include "core/api/embedding.h"
#include "core/base/log.h"
#include "core/base/warnings.h"
#include "core/model/model.h"
#include "core/model/named_arrays.h"
#include "core/train/solver.h"

namespace mini {

// It has a model or a solver.
struct LiveNet::Parts {
  std::shared_ptr<LogSink> log;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
  std::optional<Model> model;
  std::optional<Solver> solver;
  std::shared_ptr<const Recipe> recipe;
  std::string recipe_text;
  std::optional<NamedArrays> arrays;
  bool lent = false;  // a view of a parameter has been given out

  const Net& net() const { return model ? model->net() : solver->setup().nets[0]; }
  DeviceState& device_state() { return model ? model->device_state() : solver->device_state(); }

  // For the start of each call.
  std::shared_ptr<void> enter() {
    warnings->listen();
    std::shared_ptr<void> on_device = device_state().device().enter();
    if (lent) device_state().device().wait_for_strays();
    return on_device;
  }
};

NamedShapes inputs_of(const Net& net);

[[noreturn]] void refuse_call(const std::string& message, const std::string& help);

}  // namespace mini
