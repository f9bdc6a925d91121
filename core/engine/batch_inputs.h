// Where a net's batches come from: its data layers' sources, and the arrays of a caller.
#pragma once

#include "core/engine/compiled_net.h"
#include "core/engine/prefetcher.h"

namespace mini {

class BatchInputs {
 public:
  BatchInputs(DeviceState& device_state, const Net& net, Turn turn);

  void seek(int64_t batch);

  // For the Input layers: batch b takes entry b % size.
  void give(std::vector<Arrays> inputs) { inputs_ = std::move(inputs); }

  // The batch that would pass this many records stops short at them.
  void end_at(int64_t records) { end_ = records; }
  int64_t rows(int64_t batch) const;  // that are used; 1 in a net with no dataset

  // The net for that short batch, or null if there is none that all records share.
  std::shared_ptr<CompiledNet> for_short_batch(CompiledNetCache& cache) const;

  // Sends the batch to the compiled net that fits it. The batch's slot must be free.
  std::shared_ptr<CompiledNet> feed(int64_t batch, CompiledNetCache& cache);

  double seconds_waited() const;  // for records

 private:
  struct Feed {
    const Node* node;
    std::unique_ptr<Prefetcher> prefetcher;
  };

  void add_shapes(const Node& data, int64_t rows, const std::vector<Shape>& of_record,
                  Shapes& shapes) const;
  void blame_record(Error& error, int64_t batch, const Shapes& shapes) const;

  DeviceState& device_state_;
  const Net& net_;
  Turn turn_;
  std::vector<Feed> feeds_;
  std::vector<Arrays> inputs_;
  std::optional<int64_t> end_;
};

// Throws unless the arrays are those of the net's Input layers, and each is as long as its shape.
void require_inputs(const Net& net, const Arrays& given);

}  // namespace mini
