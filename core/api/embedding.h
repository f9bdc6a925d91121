// Nets and solvers inside your own program. Whatever goes wrong is thrown as a mini::Error.
#pragma once

#include <memory>

#include "core/engine/settings.h"
#include "core/tensor/array.h"

namespace mini {

class Model;
class Solver;

// The TEST phase of a net, with its weights on a device.
class Network {
 public:
  // Without weights files the fillers apply. With them, every layer must be in one.
  explicit Network(const std::string& prototxt, const std::vector<std::string>& weights = {},
                   const Settings& settings = {});
  Network(Network&& other) noexcept;
  Network& operator=(Network&& other) noexcept;
  ~Network();

  // Takes an array for each top of the Input layers, of any shape that fits the weights, and gives
  // the outputs. After an error it can be called again.
  Arrays forward(const Arrays& inputs = {});

 private:
  std::unique_ptr<Model> model_;
};

// A solver and its train net. The program decides when to test, save and stop.
class Trainer {
 public:
  struct Start {
    std::vector<std::string> weights;
    std::string snapshot;  // a .solverstate, or "auto"
  };

  explicit Trainer(const std::string& solver, const Start& start = {},
                   const Settings& settings = {});
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  // One iteration; gives its loss, smoothed over average_loss. A net with Input layers takes one
  // entry for each of iter_size batches. If it throws, nothing has changed: step again with other
  // inputs, or skip().
  float step(std::vector<Arrays> batches = {});

  void skip();  // counts an iteration, and passes over its records, without an update
  int64_t iteration() const;

  // Writes PREFIX_iter_N.caffemodel and .solverstate, and gives the second's path.
  std::string save();

 private:
  std::unique_ptr<Solver> solver_;
};

}  // namespace mini
