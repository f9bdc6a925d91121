// .solverstate files: Caffe's, with two fields of ours that Caffe skips.
#pragma once

#include "core/data/blob_file.h"
#include "core/train/model_file.h"

namespace mini {

// Where a run stands, apart from its weights and histories.
struct Progress {
  int64_t iteration = 0;
  int32_t rate_step = 0;
  std::optional<uint64_t> seed;              // absent from a state that Caffe wrote
  std::vector<int64_t> test_batches;         // likewise
  std::string solver_type;                   // likewise
  std::optional<uint32_t> weights_checksum;  // likewise
  Arrays carried;                            // likewise; by key
};

struct StateFile {
  static StateFile read(const std::string& path);

  // Throws file-corrupt unless the weights are those that were saved with the state.
  void require_its_weights() const;

  // Throws state-mismatch unless the histories fit this net and solver.
  void load_histories(const KeyedNet& keyed, const std::string& solver_type, int lists,
                      Parameters& parameters);

  std::string path;
  std::string weights;
  Progress progress;
  std::vector<StoredBlob> histories;
};

void save_state(const std::string& path, const std::string& weights, const Progress& progress,
                const KeyedNet& keyed, int lists, Session& session);

}  // namespace mini
