// A solver file, read and checked.
#pragma once

#include "core/base/turn.h"
#include "core/config/layer_spec.h"
#include "core/engine/settings.h"
#include "core/plan/update_rule.h"

namespace mini {

struct SolverSpec {
  struct NetSource {
    Options prototxt;
    NetState state;
    int64_t batches = 0;  // in one test pass; 0 for the whole set
  };

  // Adds what is wrong to `problems`, and fills in what it can.
  static SolverSpec read(const Options& solver, std::vector<Report>& problems,
                         const Options& own_net = {});

  // The settings, with what they leave open taken from solver_mode and, for one rank, device_id.
  Settings completed(Settings settings, Turn turn) const;

  std::string type;
  UpdateRule rule;
  std::optional<NetSource> train;
  std::vector<NetSource> tests;
  std::vector<std::string> weights;
  std::optional<uint64_t> seed;
  bool on_gpu = true;
  int device_id = 0;

  int64_t max_iter = 0;
  int64_t display = 0;
  int64_t test_interval = 0;
  bool test_initialization = true;
  bool test_compute_loss = false;
  int64_t stop_patience = 0;  // these two count tests, and 0 is never
  int64_t plateau_patience = 0;
  int64_t snapshot_interval = 0;
  bool snapshot_after_train = true;
  std::string snapshot_prefix;
  std::string snapshot_format;  // the ending of its weights files
  int64_t keep_snapshots = 0;   // 0 for all
  std::vector<Report> warnings;
};

}  // namespace mini
