#include "core/engine/batch_inputs.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {

BatchInputs::BatchInputs(DeviceState& device_state, const Net& net, Turn turn, int64_t iter_size)
    : device_state_(device_state), net_(net), turn_(turn), iter_size_(iter_size) {
  for (const Node& node : net.nodes) {
    if (node.batches)
      made_.try_emplace(node.number, device_state, node.batches, node.spec.tops, iter_size, turn);
    if (!node.source) continue;
    feeds_.push_back({&node, std::make_unique<Prefetcher>(device_state.device(), node.source,
                                                          node.batch_size, kBatchSlots, turn)});
  }
}

void BatchInputs::seek(int64_t batch) {
  for (const Feed& feed : feeds_) feed.prefetcher->seek(batch);
}

void BatchInputs::give(std::vector<InputBatch> inputs) {
  for (const InputBatch& batch : inputs)
    require_inputs(device_state_.device(), net_.input_names(), batch.arrays);
  device_state_.device().wait_for_sends();  // and so for whoever writes the arrays
  drawn_.reset();
  given_ = std::move(inputs);
}

void BatchInputs::draw(Batches batches) {
  given_.clear();
  drawn_.reset();
  if (batches)
    drawn_.emplace(device_state_, std::move(batches), net_.input_names(), iter_size_, turn_);
}

void BatchInputs::restart() {
  if (drawn_) drawn_->restart();
}

int64_t BatchInputs::rows(int64_t batch) const {
  const BatchQueue* queue = drawn_ ? &*drawn_ : made_.empty() ? nullptr : &made_.begin()->second;
  if (const InputBatch* made = queue != nullptr ? queue->kept(batch) : nullptr;
      made != nullptr && feeds_.empty() && !made->arrays.empty()) {
    const std::string first =
        drawn_ ? net_.input_names()[0] : net_.nodes[made_.begin()->first].spec.tops[0];
    const Shape& shape = made->arrays.at(first).shape;
    return shape.rank() > 0 ? shape[0] : 1;
  }
  if (feeds_.empty()) return 1;
  const int64_t size = feeds_[0].node->batch_size;
  return end_ ? std::min(size, *end_ - turn_.of(batch) * size) : size;
}

double BatchInputs::seconds_waited() const {
  double sum = drawn_ ? drawn_->seconds_waited() : 0;
  for (const auto& [node, queue] : made_) sum += queue.seconds_waited();
  for (const Feed& feed : feeds_) sum += feed.prefetcher->seconds_waited();
  return sum;
}

void BatchInputs::add_shapes(const Node& data, int64_t rows, const std::vector<Shape>& of_record,
                             Shapes& shapes) const {
  if (rows == data.batch_size && of_record.empty()) return;
  for (size_t i = 0; i < data.tops.size(); ++i) {
    const PortSpec& top = data.tops[i];
    shapes[top.id] = Shape{rows} + (i < of_record.size() ? of_record[i] : top.shape.slice(1));
  }
}

std::shared_ptr<CompiledNet> BatchInputs::for_short_batch(CompiledNetCache& cache) const {
  const int64_t rows = end_ ? *end_ % feeds_[0].node->batch_size : 0;
  if (rows == 0) return nullptr;
  Shapes shapes;
  for (const Feed& feed : feeds_) add_shapes(*feed.node, rows, {}, shapes);
  try {
    return cache.with(shapes);
  } catch (Error& error) {
    error.because = cat("the last batch of the whole set has ", counted(rows, "record"));
    error.help = cat("let the net's shapes follow batch_size, or choose one that divides ", *end_);
    throw;
  }
}

void BatchInputs::blame_record(Error& error, int64_t batch, const Shapes& shapes) const {
  const auto resized = [&](const Feed& feed) {
    const PortSpec& top = feed.node->tops[0];
    return feed.node->source->varies() && shapes.contains(top.id) && shapes.at(top.id) != top.shape;
  };
  const auto feed = std::find_if(feeds_.begin(), feeds_.end(), resized);
  if (feed == feeds_.end()) return;
  const Node& data = *feed->node;
  const Shape shape = shapes.at(data.tops[0].id).slice(1);
  error.source = data.source->name();
  error.record = data.source->record_at(turn_.of(batch));
  error.because =
      cat("the record has the shape ", shape, ", and the first has ", data.tops[0].shape.slice(1));
  error.further.clear();
  if (error.code == Code::out_of_memory) {
    error.help = "crop or shrink the largest images, or use --precision bf16";
  } else if (kind_of(error.code) == CodeKind::setup) {
    error.code = Code::record_invalid;
    error.help = "resize or remove the record, or set crop_size";
    error.expected_shape = data.tops[0].shape.slice(1).dims();
    error.actual_shape = shape.dims();
  }
}

std::shared_ptr<CompiledNet> BatchInputs::feed(int64_t batch, CompiledNetCache& cache) {
  Shapes shapes;
  std::vector<const std::byte*> bytes;
  for (const auto& [node, prefetcher] : feeds_) {
    prefetcher->release_before(batch - kBatchSlots + 1);
    try {
      const Prefetcher::Batch got = prefetcher->acquire(batch);
      bytes.push_back(got.rows);
      add_shapes(*node, end_ ? rows(batch) : node->batch_size, got.shapes, shapes);
    } catch (Error& error) {
      node->spec.blame(error);
      throw;
    }
  }
  std::map<int, const ArrayView*> views;  // by value
  for (auto& [number, queue] : made_) {
    const Node& node = net_.nodes[number];
    try {
      for (const PortSpec& top : node.tops)
        views[top.id] = &queue.at(batch).arrays.at(net_.values[top.id].name);
    } catch (Error& error) {
      node.spec.blame(error);
      throw;
    }
  }
  if (drawn_ || !given_.empty()) {
    const InputBatch& given = drawn_ ? drawn_->at(batch) : given_[batch % std::ssize(given_)];
    for (const int id : net_.inputs()) views[id] = &given.arrays.at(net_.values[id].name);
  }
  for (const auto& [id, view] : views) shapes[id] = view->shape;

  std::shared_ptr<CompiledNet> compiled;
  try {
    compiled = cache.with(shapes);
  } catch (Error& error) {
    blame_record(error, batch, shapes);
    throw;
  }
  for (size_t i = 0; i < feeds_.size(); ++i) {
    const Operand& slots = compiled->plan.batches.at(feeds_[i].node->number);
    const int64_t size = slots.format.bytes() / kBatchSlots;
    device_state_.device().send(
        compiled->executor.address(slots.buffer) + batch % kBatchSlots * size, bytes[i], size);
  }
  for (const auto& [id, view] : views)
    pack(device_state_, *view, compiled->executor.address(compiled->plan.inputs.at(id).buffer));
  return compiled;
}

void BatchInputs::own_up(Report& report, const Net& net, int64_t batch) {
  const auto blob = net.blobs.find(report.blob);
  const Node* origin = blob != net.blobs.end() && report.index && !report.index->empty()
                           ? net.origin_of(blob->second)
                           : nullptr;
  const auto name = [&](BatchQueue& queue, bool has_row, const std::string& source) {
    const InputBatch* made = queue.kept(batch);
    if (made != nullptr && !made->name.empty() && (has_row || origin == nullptr) &&
        report.record.empty()) {
      const int64_t row = has_row ? report.index->front() : -1;
      report.source = source;
      report.record = !has_row                       ? made->name
                      : row < std::ssize(made->rows) ? made->rows[row]
                                                     : cat(made->name, ", row ", row);
    }
    queue.forget_failure(batch);
  };
  if (drawn_)
    name(*drawn_, origin != nullptr && origin->is_input && !origin->batches, "the given data");
  for (auto& [number, queue] : made_)
    name(queue, origin != nullptr && origin->number == number,
         "the data of layer " + net_.nodes[number].spec.name);
}

InputBatch batch_of(Arrays arrays) {
  InputBatch batch;
  for (auto& [name, array] : arrays) {
    if (array.shape.count() != std::ssize(array.values)) {
      throw Error({.code = Code::shape_mismatch,
                   .message = cat("the input ", name, " has the shape ", array.shape, " and holds ",
                                  counted(std::ssize(array.values), "value")),
                   .help = "give one value for each element",
                   .blob = name});
    }
    batch.arrays[name] = ArrayView::of(std::move(array));
  }
  return batch;
}

}  // namespace mini
