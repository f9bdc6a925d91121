// A deploy net as an ONNX model: its inputs with a free batch axis, each layer's form, its outputs.
#include <algorithm>

#include "core/base/text.h"
#include "core/export/onnx_layers.h"
#include "core/export/passes.h"

namespace mini {
namespace onnx {
namespace {

struct Batch {
  int64_t size = 0;
  std::map<std::string, Shape> doubled;  // the inputs' shapes at twice that size
};

bool is_recurrent(const Node& node) { return !node.bottoms.empty() && node.bottoms[0].time_first; }

// Axis 0, but for the inputs of a recurrent net, which start with time.
Batch batch_of(const Net& net) {
  Batch batch;
  int64_t steps = 0;
  for (const Node& node : net.nodes) {
    if (!is_recurrent(node)) continue;
    steps = node.bottoms[0].shape[0];
    batch.size = node.bottoms[0].shape[1];
  }
  for (const int id : net.inputs()) {
    const Shape& shape = net.values[id].shape;
    if (shape.rank() == 0) continue;
    if (batch.size == 0) batch.size = shape[0];
    const bool timed = steps > 0 && shape.rank() > 1 && shape[1] == batch.size &&
                       (shape[0] == steps || shape[0] == 1);
    const int axis = timed ? 1 : 0;
    if (shape[axis] == batch.size)
      batch.doubled[net.values[id].name] = shape.with(axis, 2 * batch.size);
  }
  return batch;
}

// The first layer whose weights or time steps depend on the batch size, or whose top does on
// several axes.
const Node* tied_to_batch(const Net& net, const Net& other) {
  for (size_t i = 0; i < net.nodes.size(); ++i) {
    const Node& node = net.nodes[i];
    if (is_recurrent(node) && node.tops[0].shape[0] != other.nodes[i].tops[0].shape[0])
      return &node;
    for (size_t k = 0; k < node.params.size(); ++k) {
      if (node.params[k].shape != other.nodes[i].params[k].shape) return &node;
    }
    for (size_t k = 0; k < node.tops.size(); ++k) {
      const Shape& shape = node.tops[k].shape;
      int free = 0;
      for (int a = 0; a < shape.rank(); ++a) free += shape[a] != other.nodes[i].tops[k].shape[a];
      if (free > 1) return &node;
    }
  }
  return nullptr;
}

// The net at twice the batch size, or at the same if it works at no other.
Net at_other_batch(DeployNet& deploy, const Net& net, const Batch& batch) {
  std::string culprit;
  try {
    Net other = deploy.build(batch.doubled);
    const Node* tied = tied_to_batch(net, other);
    if (tied == nullptr) return other;
    culprit = tied->spec.name;
  } catch (const Error& error) {
    culprit = error.layer;
  }
  deploy.warnings.push_back({Code::export_differs, cat("The batch size is fixed at ", batch.size,
                                                       ": layer ", culprit, " fits no other")});
  return deploy.build();
}

void warn_of_carried_state(DeployNet& deploy, const Net& net) {
  for (const Node& node : net.nodes) {
    if (std::ranges::none_of(node.scratch, &PortSpec::carried)) continue;
    deploy.warnings.push_back(
        {Code::export_differs,
         cat("ONNX keeps no state between calls, so layer ", node.spec.name,
             " starts each from zero; expose_hidden lets the caller carry it")});
  }
}

std::vector<Axis> axes_of(const Shape& shape, const Shape& other, int64_t batch) {
  std::vector<Axis> axes;
  for (int a = 0; a < shape.rank(); ++a) {
    const bool is_batch = shape[a] == batch && other[a] == 2 * batch;
    axes.push_back(shape[a] == other[a] ? Axis(shape[a]) : Axis(is_batch ? "batch" : ""));
  }
  return axes;
}

}  // namespace
}  // namespace onnx

void write_onnx(DeployNet& net, const std::string& path) {
  const Net built = net.build();
  const onnx::Batch batch = onnx::batch_of(built);
  Net other = onnx::at_other_batch(net, built, batch);
  std::optional<Net> larger = onnx::with_free_sides(net, built, other);
  if (larger) other = std::move(*larger);
  onnx::warn_of_carried_state(net, built);
  const auto axes_of = [&](int id) {
    return onnx::axes_of(built.values[id].shape, other.values[id].shape, batch.size);
  };
  std::set<std::string> blobs, inputs;
  for (const auto& [name, id] : built.blobs) blobs.insert(name);
  onnx::Graph graph(blobs);
  for (const int id : built.inputs()) {
    inputs.insert(built.values[id].name);
    std::vector<onnx::Axis> axes = axes_of(id);
    if (larger) axes = {axes[0], axes[1], "height", "width"};
    graph.input(built.values[id].name, axes);
  }
  const std::vector<onnx::Name> tensors = onnx::add_layers(graph, net, built, other);

  for (const std::string& output : net.outputs) {
    const int id = built.value_named(output);
    // An ONNX name has one value, and a layer may have worked on an input in place.
    const onnx::Name name = inputs.contains(output) ? graph.unused_name(output + "_out") : output;
    if (name != output)
      net.warnings.push_back({Code::export_differs, cat("The output ", output, " is named ", name,
                                                        ", apart from the input")});
    graph.enter(name);
    if (!graph.rename(tensors[id], name))
      graph.rename(graph.node("Identity", {tensors[id]}, {}, 1)[0], name);
    graph.output(name, axes_of(id));
  }
  for (const auto& [name, id] : built.blobs) {
    if (!inputs.contains(name) && std::ranges::count(net.outputs, name) == 0)
      graph.rename(tensors[id], name);
  }
  graph.write(path, net.name, join(net.describe(), "\n"), net.recipe.json());
}

}  // namespace mini
