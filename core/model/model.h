// One net with its weights on a device, without a solver.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/model/weights_file.h"

namespace mini {

class Model {
 public:
  // Reads and checks the net and its weights. Nothing touches a device until start().
  Model(const Options& prototxt, NetRequest request, const std::vector<std::string>& weights,
        const Settings& settings);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Opens the device, plans and puts the weights there.
  BatchRunner& start();

  // One batch. Gives the outputs and kept values by name; with keep_diffs also BLOB.diff for inputs
  // and LAYER.K.diff for parameters.
  Arrays evaluate(const Arrays& inputs, const Arrays& gradients = {});

  BatchRunner& runner() { return *runner_; }
  DeviceState& device_state() { return *device_state_; }
  const Options& prototxt() const { return prototxt_; }
  const Net& net() const { return net_; }
  const KeyedNet& keyed() const { return keyed_; }
  const Loading& loading() const { return loading_; }

  PlanRequest request;  // what start() will plan; the caller adds what it wants computed

 private:
  Options prototxt_;
  Settings settings_;
  Net net_;
  Parameters parameters_;
  KeyedNet keyed_;
  Loading loading_;
  std::unique_ptr<DeviceState> device_state_;
  std::unique_ptr<BatchRunner> runner_;
};

}  // namespace mini
