// Nets and solvers inside your own program. Whatever goes wrong is thrown as a mini::Error.
#pragma once

#include <memory>

#include "core/config/options.h"
#include "core/engine/settings.h"
#include "core/tensor/array.h"

namespace mini {

// What a Network and a Trainer share: a net on a device, whose arrays have names.
class LiveNet {
 public:
  LiveNet(LiveNet&& other) noexcept;
  LiveNet& operator=(LiveNet&& other) noexcept;
  ~LiveNet();

  std::vector<std::string> parameters() const;  // such as "conv1.weight", in the net's order

  // A parameter, or from the latest pass anything that Settings::keep names.
  Array read(const std::string& name) const;

  void write(const std::string& parameter, const Array& array);
  std::vector<Report> warnings() const;  // all that have been given so far

 protected:
  explicit LiveNet(const Settings& settings);

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// The TEST phase of a net, with its weights.
class Network : public LiveNet {
 public:
  // Without weights files the fillers apply. With them, every layer must be in one.
  explicit Network(const std::string& prototxt, const std::vector<std::string>& weights = {},
                   const Settings& settings = {});

  // From Options::parse_net(), or built on Options::net().
  explicit Network(const Options& net, const std::vector<std::string>& weights = {},
                   const Settings& settings = {});

  // Takes an array for each top of the Input layers, of any shape that fits the weights, and gives
  // the outputs and the kept blobs. After an error it can be called again.
  Arrays forward(const Arrays& inputs = {});

  // An image file as a batch of one for this input, or for the only one, prepared as the weights
  // say that the test net's images were.
  Array prepare(const std::string& image, const std::string& input = "") const;

  const std::vector<std::string>& classes() const;  // as the weights name them, if they do

 private:
  void start(const Options& net, const std::vector<std::string>& weights, const Settings& settings);
};

// A solver and its nets. The program decides when to test, save and stop.
class Trainer : public LiveNet {
 public:
  struct Start {
    std::vector<std::string> weights;
    std::string snapshot;  // a .solverstate, or "auto"
    bool tests = false;    // set up the solver's test nets too, for test()
    Options net;           // for a solver that names none
  };

  explicit Trainer(const std::string& solver) : Trainer(solver, Start{}) {}
  Trainer(const std::string& solver, const Start& start, const Settings& settings = {});

  // One iteration; gives its loss, smoothed over average_loss. A net with Input layers takes one
  // entry for each of iter_size batches. If it throws, nothing has changed: step again with other
  // inputs, or skip().
  float step(std::vector<Arrays> batches = {});

  void skip();  // counts an iteration, and passes over its records, without an update
  int64_t iteration() const;
  float rate() const;  // of the latest update

  // The means of a test net's outputs. One with Input layers takes test_iter batches.
  Arrays test(std::vector<Arrays> batches = {}, int number = 0);

  // Writes PREFIX_iter_N.caffemodel and .solverstate, and gives the second's path.
  std::string save();
};

}  // namespace mini
