// All of a training run that can be read and checked without a device.
#pragma once

#include "core/health/job.h"
#include "core/model/evaluation.h"
#include "core/train/solver_spec.h"
#include "core/train/state_file.h"

namespace mini {

struct TrainingRequest {
  std::string solver;
  std::vector<std::string> weights;
  std::string snapshot;  // a path, or "auto"
  Settings settings;
  Options net;         // a program's own, for a solver that names none
  Options own_solver;  // in place of the file
  bool with_tests = true;
  bool trains = true;  // and so needs data of its own, and a place for snapshots
  std::optional<uint64_t> default_seed;
  bool reinit_changed = false;
  std::vector<std::string> overrides;  // as --set takes them
  std::vector<std::string> frozen;     // patterns of layers
  Turn turn;
  bool examines = true;    // the run's health
  bool one_batch = false;  // the first, again and again
  std::function<void(SolverSpec&)> adjust;
};

class TrainingSetup {
 public:
  // Throws one Error that holds every problem it could find.
  explicit TrainingSetup(const TrainingRequest& request);
  TrainingSetup(const TrainingSetup&) = delete;
  TrainingSetup& operator=(const TrainingSetup&) = delete;

  void require_trainable() const;  // of one that was not asked to train

  // Net 0 is the train net, and the test nets follow.
  PlanRequest plan_request(int net) const;
  KeyedNet averaged(int net) const;  // with the weights that are tested and saved

  Options prototxt;
  SolverSpec spec;
  Settings settings;
  std::deque<Net> nets;
  std::vector<KeyedNet> keyed;
  std::vector<TestSize> test_sizes;
  std::optional<std::string> keep_best;  // among the first test net's numbers
  std::vector<std::string> overrides;
  Parameters parameters;
  Progress progress;
  std::string resumed_from;
  std::vector<std::string> inputs;  // the weights and the state that were named
  std::string recipe;               // for its weights, as JSON
  std::vector<std::string> classes;
  bool lacks_statistics = false;   // some layer's are still zeros
  std::optional<health::Job> job;  // if its health is examined
  std::vector<std::string> notes;
  std::vector<Report> warnings;

 private:
  void read_solver(const TrainingRequest& request, std::vector<Report>& problems);
  void count_epochs(const TrainingRequest& request, std::vector<Report>& problems);
  void add_net(const SolverSpec::NetSource& source, const std::vector<std::string>& frozen = {});
  void note_frozen(const std::vector<std::string>& patterns);
  void size_tests();
  void find_measure();
  void resume(StateFile& state);
  void require_length() const;
  void require_loss() const;
  std::array<int64_t, 3> snapshot_sizes() const;  // of weights, state, and at most their framing
  void choose_format();
  void require_room() const;
  void make_recipe();
  void examine(std::set<std::string> trained, const std::vector<Report>& zeros);

  Turn turn_;
  Options as_written_;  // the solver, with its lengths in epochs
};

}  // namespace mini
