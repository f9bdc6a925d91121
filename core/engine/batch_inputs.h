// Where a net's batches come from: its data layers, and the arrays of a caller.
#pragma once

#include "core/engine/batch_queue.h"
#include "core/engine/compiled_net.h"
#include "core/engine/prefetcher.h"

namespace mini {

class BatchInputs {
 public:
  BatchInputs(DeviceState& device_state, const Net& net, Turn turn, int64_t iter_size);

  void seek(int64_t batch);

  // For the Input layers, either of these. Batch b takes entry b % size, which is not copied
  // before it is due. Without `batches`, nothing is drawn any more.
  void give(std::vector<InputBatch> inputs);
  void draw(Batches batches);

  bool is_drawing() const { return drawn_.has_value(); }
  bool has(int64_t batch) { return !drawn_ || drawn_->has(batch); }
  void restart();  // what is drawn

  // The batch that would pass this many records stops short at them.
  void end_at(int64_t records) { end_ = records; }
  int64_t rows(int64_t batch) const;  // that were used; 1 in a net that is fed nothing

  // The net for that short batch, or null if there is none that all records share.
  std::shared_ptr<CompiledNet> for_short_batch(CompiledNetCache& cache) const;

  // Sends the batch to the compiled net that fits it. The batch's slot must be free.
  std::shared_ptr<CompiledNet> feed(int64_t batch, CompiledNetCache& cache);

  // For the fault of a batch that a program made: names it, and the row if `net` tells that. A
  // maker that failed will be asked again.
  void own_up(Report& report, const Net& net, int64_t batch);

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
  int64_t iter_size_;
  std::vector<Feed> feeds_;
  std::map<int, BatchQueue> made_;  // by the layers that make their own batches
  std::optional<BatchQueue> drawn_;
  std::vector<InputBatch> given_;
  std::optional<int64_t> end_;
};

// Throws unless each array is as long as its shape.
InputBatch batch_of(Arrays arrays);

}  // namespace mini
