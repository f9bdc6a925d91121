// Nets and solvers inside your own program. Whatever goes wrong is thrown as a mini::Error.
#pragma once

#include <memory>

#include "core/config/options.h"
#include "core/config/phase.h"
#include "core/engine/settings.h"
#include "core/tensor/array_view.h"

namespace mini {

using NamedShapes = std::vector<std::pair<std::string, Shape>>;  // as the prototxt gives them

// What a Network and a Trainer share: a net on a device, whose arrays have names.
class LiveNet {
 public:
  LiveNet(LiveNet&& other) noexcept;
  LiveNet& operator=(LiveNet&& other) noexcept;
  ~LiveNet();

  std::vector<std::string> parameters() const;  // such as "conv1.weight", in the net's order
  NamedShapes inputs() const;                   // the tops of the Input layers
  NamedShapes blobs() const;
  std::string drawing() const;  // as SVG

  // A parameter, or from the latest pass anything that Settings::keep names.
  Array read(const std::string& name) const;

  void write(const std::string& parameter, const Array& array);
  void write_from(const std::string& parameter, const ArrayView& view);

  // The parameter's own memory, which the view keeps alive. It may be changed between calls.
  ArrayView view(const std::string& parameter);

  // On a GPU: its number, and the cudaStream_t that must wait for whatever writes a given view.
  std::optional<int> gpu() const;
  void* stream() const;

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

  // The same from views. The results are the caller's own, and on the GPU if an input was.
  ArrayViews forward_from(const InputBatch& inputs);

  void save(const std::string& path) const;  // the weights, with the recipe that they came with

  // An image file as a batch of one for this input, or for the only one, prepared as the weights
  // say that the test net's images were.
  Array prepare(const std::string& image, const std::string& input = "") const;

  const std::vector<std::string>& classes() const;  // as the weights name them, if they do

 private:
  void start(const Options& net, const std::vector<std::string>& weights, const Settings& settings);
};

// A solver and its nets. Either the program decides when to test, save and stop, or fit() does.
class Trainer : public LiveNet {
 public:
  struct Start {
    std::vector<std::string> weights;
    std::string snapshot;                  // a .solverstate, or "auto"
    bool tests = false;                    // set up the solver's test nets too, for test()
    Options net;                           // for a solver that names none
    std::vector<std::string> set, freeze;  // as mini_train's flags of these names
    bool reinit_changed = false;
  };

  // The functions may read and write parameters, and save().
  struct Fit {
    Batches data;                    // for Input layers; training stops if they end
    std::vector<Batches> test_data;  // by test net; each test starts again at batch 0
    int64_t max_skips = 0;           // iterations with bad data that may be passed over
    bool metrics = true;             // the report, the table, the chart and the events

    std::function<bool()> must_stop;  // asked before each iteration and each batch of a test
    std::function<void(float loss)> on_step;  // it has to wait for the device
    double seconds_between_steps = 0;         // so that fewer come to on_step
    std::function<void(int number, const Arrays& results)> on_test;
  };

  explicit Trainer(const std::string& solver) : Trainer(solver, Start{}) {}
  Trainer(const std::string& solver, const Start& start, const Settings& settings = {});
  Trainer(const Options& solver, const Start& start, const Settings& settings = {});

  // Runs what mini_train runs, from this iteration to max_iter. A stop or a fault saves a snapshot,
  // and the Trainer can go on from there.
  void fit(const Fit& how);

  // One iteration; gives its loss, smoothed over average_loss. A net with Input layers takes one
  // entry for each of iter_size batches. If it throws, nothing has changed: step again with other
  // inputs, or skip().
  float step(std::vector<Arrays> batches = {});
  float step_from(std::vector<InputBatch> batches);

  void skip();  // counts an iteration, and passes over its records, without an update
  int64_t iteration() const;
  int64_t max_iter() const;
  int64_t iter_size() const;
  uint64_t seed() const;
  float rate() const;  // of the latest update

  // The means of a test net's outputs. One with Input layers takes test_iter batches.
  Arrays test(std::vector<Arrays> batches = {}, int number = 0);
  Arrays test_from(Batches batches, int number = 0);  // at most test_iter of them
  NamedShapes test_inputs(int number = 0) const;

  // Writes PREFIX_iter_N.caffemodel and .solverstate, and gives the second's path.
  std::string save();

 private:
  void start(const std::string& path, const Options& solver, const Start& start,
             const Settings& settings);
};

// One phase of a net as an SVG picture, with its shapes. It takes no weights and no device.
std::string draw(const Options& net, Phase phase, const Settings& settings = {});

}  // namespace mini
