// All of a training run that can be read and checked without a device.
#pragma once

#include "core/train/solver_spec.h"
#include "core/train/state_file.h"

namespace mini {

struct JobRequest {
  std::string solver;
  std::vector<std::string> weights;
  std::string snapshot;
  std::optional<int> level;
  std::vector<std::string> stages;
  Settings settings;
  bool with_tests = true;
  bool trains = true;  // and so needs data of its own, and a place for snapshots
  std::optional<uint64_t> default_seed;
};

class Job {
 public:
  // Throws one Error that holds every problem it could find.
  explicit Job(const JobRequest& request);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Net 0 is the train net, and the test nets follow.
  PlanRequest plan_request(int net) const;

  SolverSpec spec;
  Settings settings;
  std::deque<Net> nets;
  std::vector<KeyedNet> keyed;
  Parameters parameters;
  Progress progress;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

 private:
  void add_net(const SolverSpec::NetSource& source);
  void resume(StateFile& state);
};

}  // namespace mini
