#include "core/export/onnx_layers.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/export/passes.h"

namespace mini::onnx {
namespace {

// What each layer writes, as text that is the same if the graphs are.
class Transcript : public LayerGraph {
 public:
  void enter(const std::string& layer) override { layers.emplace_back(layer, ""); }

  std::vector<Name> node(const std::string& type, const std::vector<Name>& inputs,
                         const OnnxWriter::Attributes& attributes, int outputs) override {
    std::string text = type + join(inputs);
    for (const auto& a : attributes) text += cat(a.name, bracketed(a.integers), a.real, a.text);
    std::vector<Name> names;
    while (std::ssize(names) < outputs) names.push_back(note(text));
    return names;
  }
  Name constant(const Array& array) override {
    return note(cat(array.shape, array.values.size() == 1 ? exact(array.values[0]) : ""));
  }
  Name constant(const Shape& shape, const Integers& values) override {
    return note(cat(shape, bracketed(values)));
  }

  std::vector<std::pair<std::string, std::string>> layers;

 private:
  Name note(const std::string& text) {
    layers.back().second += text + '\n';
    return std::to_string(tensors_++);
  }

  int tensors_ = 0;
};

// Throws if a layer's weights would not fit that size.
Net grown(const DeployNet& deploy, const Net& net, int64_t rows, int64_t columns) {
  const Value& input = net.values[net.inputs()[0]];
  const Shape& shape = input.shape;
  Net larger =
      deploy.build({{input.name, shape.with(2, shape[2] + rows).with(3, shape[3] + columns)}});
  for (size_t id = 0; id < net.params.size(); ++id) {
    if (larger.params[id].format.shape == net.params[id].format.shape) continue;
    throw Error({.layer = net.nodes[net.params[id].node].spec.name});
  }
  return larger;
}

// So far apart that even the smallest map differs.
constexpr int64_t kMoreRows = 512;
constexpr int64_t kMoreColumns = 768;

// The first layer that is written otherwise at some other sizes, or "". Some nets take only
// multiples of a power of two.
std::string tied_to_size(const DeployNet& deploy, const Net& net, const Net& other) {
  const auto written = [&](int64_t rows, int64_t columns) {
    Transcript transcript;
    add_layers(transcript, deploy, grown(deploy, net, rows, columns),
               grown(deploy, other, rows + kMoreRows, columns + kMoreColumns));
    return transcript.layers;
  };
  std::string culprit;
  for (int64_t step = 1; step <= 128; step *= 2) {
    try {
      const auto usual = written(0, 0);
      for (const auto& another : {written(step, 2 * step), written(3 * step, step)}) {
        const auto differs = std::ranges::mismatch(usual, another).in1;
        if (differs != usual.end()) return differs->first;
      }
      return "";
    } catch (const Error& error) {
      culprit = error.layer;
    }
  }
  return culprit;
}

}  // namespace

std::vector<Name> add_layers(LayerGraph& graph, const DeployNet& deploy, const Net& net,
                             const Net& other) {
  std::vector<Name> tensors(net.values.size());
  for (const int id : net.inputs()) tensors[id] = net.values[id].name;
  const std::vector<int> numbers = layer_numbers(net);
  std::vector<Report> problems;
  for (size_t i = 0; i < net.nodes.size(); ++i) {
    const Node& node = net.nodes[i];
    if (node.is_input) continue;
    std::vector<Name> bottoms;
    for (const PortSpec& bottom : node.bottoms) bottoms.push_back(tensors[bottom.id]);
    OnnxWriter writer(graph, node, other.nodes[i], deploy.layers[numbers[i]].weights, bottoms);
    graph.enter(node.spec.name);
    try {
      node.layer->to_onnx(writer);
      const std::vector<Name>& tops = writer.tops();
      if (problems.empty() &&
          (tops.size() != node.tops.size() || std::ranges::count(tops, "") > 0)) {
        throw Error({.code = Code::layer_invalid,
                     .message = "to_onnx() does not give each top a tensor",
                     .help = "call OnnxWriter::top() for each"});
      }
      for (size_t k = 0; k < std::min(tops.size(), node.tops.size()); ++k)
        tensors[node.tops[k].id] = tops[k];
    } catch (Error& error) {
      node.spec.blame(error);
      problems.push_back(error);
    }
  }
  throw_if_any(problems);
  return tensors;
}

std::optional<Net> with_free_sides(DeployNet& deploy, const Net& net, const Net& other) {
  const auto is_map = [&](int id) {
    return net.values[id].shape.rank() == 4 && net.values[id].shape.count(2) > 1;
  };
  const auto gives_map = [&](const std::string& blob) { return is_map(net.value_named(blob)); };
  if (net.inputs().size() != 1 || !is_map(net.inputs()[0]) ||
      std::ranges::none_of(deploy.outputs, gives_map))
    return std::nullopt;
  const std::string culprit = tied_to_size(deploy, net, other);
  if (culprit.empty()) return grown(deploy, other, kMoreRows, kMoreColumns);
  deploy.warnings.push_back(
      {Code::export_differs,
       cat("The height and width are fixed: the ONNX form of layer ", culprit, " fits no others")});
  return std::nullopt;
}

}  // namespace mini::onnx
