// Batches that a program makes one after another. They are copied to the device as they come, and
// the latest stay there, so that an audit, a replay or a second try can read them again.
#pragma once

#include <deque>

#include "core/engine/views.h"

namespace mini {

class BatchQueue {
 public:
  // `blobs` are those that each batch must have. The ranks of a job take the batches in turn.
  BatchQueue(DeviceState& device_state, Batches batches, std::vector<std::string> blobs,
             int64_t iter_size, Turn turn);

  // A batch that is neither kept nor the next one is the next one, and the count goes on from it.
  bool has(int64_t batch) { return !reach(batch).ended; }
  const InputBatch& at(int64_t batch);  // throws what went wrong in making it

  const InputBatch* kept(int64_t batch) const;  // or null
  void forget_failure(int64_t batch);           // so that the maker is asked again
  void restart();                               // at the maker's batch 0
  double seconds_waited() const { return waited_; }

 private:
  struct Block {
    Memory memory;
    int64_t bytes = 0;
  };
  struct Entry {
    InputBatch batch;
    bool ended = false;
    std::optional<Report> failure;
    Block block;
  };

  Entry& reach(int64_t batch);
  void take_next(Entry& entry);
  void copy(InputBatch& batch, Block& block);

  DeviceState& device_state_;
  Batches batches_;
  std::vector<std::string> blobs_;
  size_t most_kept_;
  Turn turn_;
  std::deque<Entry> entries_;
  int64_t first_ = 0;
  int64_t made_ = 0;
  Block pinned_;
  double waited_ = 0;
};

// Throws unless there is an array for each of these blobs, and no other.
void require_input_names(const std::vector<std::string>& blobs, const ArrayViews& given);
// And unless the device can take them.
void require_inputs(const Device& device, const std::vector<std::string>& blobs,
                    const ArrayViews& given);

}  // namespace mini
