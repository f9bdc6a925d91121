// .solverstate files: Caffe's, with two fields of ours that Caffe skips.
#pragma once

#include "core/formats/blob_file.h"
#include "core/model/weights_file.h"
#include "core/train/loss_scale.h"
#include "core/train/patience.h"

namespace mini {

// The settings that an iteration depends on, by name.
using Course = std::map<std::string, std::string>;

// Where a run stands, apart from its weights and histories. Of Caffe's states, only the iteration.
struct Progress {
  int64_t iteration = 0;
  std::optional<uint64_t> seed;
  std::vector<int64_t> test_batches;
  std::string solver_type;
  std::optional<uint32_t> weights_checksum;
  Arrays carried;  // by name

  std::optional<uint64_t> run;  // tells its snapshots from those of another
  Course course;

  // A snapshot is healthy unless its loss or its largest weight is far beyond the run's first.
  std::optional<float> first_loss;
  std::optional<float> first_weight;
  bool healthy = true;

  std::optional<LossScale> loss_scale;
  Patience patience;
};

struct StateFile {
  static StateFile read(const std::string& path);
  static Progress glance(const std::string& path);  // quick, unchecked, and without the iteration

  // Throws file-corrupt unless the weights are those that were saved with the state.
  void require_its_weights() const;

  // Histories lie in the order of the `layers` in the state's weights, and go to those of that
  // name. Throws state-mismatch unless they fit this net and solver.
  void load_histories(const KeyedNet& keyed, const std::vector<LayerName>& layers,
                      const std::string& solver_type, int lists, Parameters& parameters);

  std::string path;
  std::string weights;
  Progress progress;
  std::vector<StoredBlob> histories;
};

std::string state_file_bytes(const std::string& path, const std::string& weights,
                             const Progress& progress, const KeyedNet& keyed,
                             const UpdateRule& rule, DeviceState& device_state);

}  // namespace mini
