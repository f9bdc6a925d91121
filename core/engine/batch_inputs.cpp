#include "core/engine/batch_inputs.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {

BatchInputs::BatchInputs(DeviceState& device_state, const Net& net, Turn turn)
    : device_state_(device_state), net_(net), turn_(turn) {
  for (const Node& node : net.nodes) {
    if (!node.source) continue;
    feeds_.push_back({&node, std::make_unique<Prefetcher>(device_state.device(), node.source,
                                                          node.batch_size, kBatchSlots, turn)});
  }
}

void BatchInputs::seek(int64_t batch) {
  for (const Feed& feed : feeds_) feed.prefetcher->seek(batch);
}

int64_t BatchInputs::rows(int64_t batch) const {
  if (feeds_.empty()) return 1;
  const int64_t size = feeds_[0].node->batch_size;
  return end_ ? std::min(size, *end_ - turn_.of(batch) * size) : size;
}

double BatchInputs::seconds_waited() const {
  double sum = 0;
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
  const Arrays* given = inputs_.empty() ? nullptr : &inputs_[batch % std::ssize(inputs_)];
  const std::vector<int> inputs = given != nullptr ? net_.inputs() : std::vector<int>();
  for (const int id : inputs) shapes[id] = given->at(net_.values[id].name).shape;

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
  for (const int id : inputs) {
    const Operand& operand = compiled->plan.inputs.at(id);
    device_state_.write(compiled->executor.address(operand.buffer), operand.format,
                        given->at(net_.values[id].name));
  }
  return compiled;
}

void require_inputs(const Net& net, const Arrays& given) {
  std::vector<std::string> names;
  for (const int id : net.inputs()) names.push_back(net.values[id].name);
  for (const auto& [name, array] : given) {
    if (std::find(names.begin(), names.end(), name) == names.end()) {
      throw Error({.code = Code::unknown_blob,
                   .message = cat("the net has no input \"", name, '"'),
                   .help = suggest(name, names,
                                   names.empty() ? "this net reads its own data"
                                                 : "its inputs are " + join(names)),
                   .blob = name});
    }
    if (array.shape.count() != std::ssize(array.values)) {
      throw Error({.code = Code::shape_mismatch,
                   .message = cat("the input ", name, " has the shape ", array.shape, " and holds ",
                                  counted(std::ssize(array.values), "value")),
                   .help = "give one value for each element",
                   .blob = name});
    }
  }
  for (const std::string& name : names) {
    if (given.contains(name)) continue;
    throw Error({.code = Code::usage,
                 .message = cat("the input ", name, " is not given"),
                 .help = "give an array for each of " + join(names),
                 .blob = name});
  }
}

}  // namespace mini
