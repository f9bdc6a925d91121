#include "core/model/parameters.h"

#include "core/base/text.h"

namespace mini {
namespace {

[[noreturn]] void refuse_sharing(const Node& node, const std::string& message, Report report = {}) {
  report.code = Code::shape_mismatch;
  report.message = message;
  report.help =
      "the two nets share this layer: give it inputs of one size in both, with the same crop_size";
  report.phase = name_of(node.spec.phase);
  node.spec.blame(report);
  throw Error(report);
}

}  // namespace

std::vector<std::pair<LayerName, const Node*>> weighted_layers(const Net& net) {
  std::vector<std::pair<LayerName, const Node*>> layers;
  std::map<std::string, int> seen;
  for (const Node& node : net.nodes) {
    if (!node.params.empty() && !node.is_repeat)
      layers.push_back({{node.spec.name, seen[node.spec.name]++}, &node});
  }
  return layers;
}

std::vector<std::string> Parameters::add(const Net& net) {
  std::vector<std::string> keys(net.params.size());
  const auto layers = weighted_layers(net);
  for (const auto& [name, node] : layers) {
    const auto known = by_layer_.find(name);
    if (known == by_layer_.end()) continue;
    if (known->second.size() != node->params.size()) {
      refuse_sharing(*node, cat("the layer has ", counted(std::ssize(known->second), "parameter"),
                                " in the train net and ", node->params.size(), " in the test net"));
    }
    for (size_t k = 0; k < node->params.size(); ++k) {
      const auto& [key, shape] = known->second[k];
      const PortSpec& port = node->params[k];
      const Format& format = net.params[port.id].format;
      if (shape != port.shape || !format.lies_as(entries_[key].format.layout)) {
        refuse_sharing(*node,
                       cat("parameter ", k, " has the shape ", shape, " in the train net and ",
                           port.shape, " in the test net"),
                       {.expected_shape = shape.dims(), .actual_shape = port.shape.dims()});
      }
      keys[port.id] = key;
    }
  }
  for (const auto& [name, node] : layers) {
    if (by_layer_.contains(name)) continue;
    for (const PortSpec& port : node->params) {
      const Param& param = net.params[port.id];
      if (keys[port.id].empty()) {
        keys[port.id] = cat("weights/", entries_.size());
        entries_[keys[port.id]] = {param.format, param.filler,
                                   node->random.fork("filler").fork(param.index), port.start};
      }
      by_layer_[name].emplace_back(keys[port.id], port.shape);
    }
  }
  return keys;
}

void Parameters::initialise(DeviceState& device_state) {
  for (const auto& [key, entry] : entries_) {
    const Shape& shape = entry.format.shape;
    device_state.write(key, entry.format,
                       loaded.contains(key) ? loaded[key]
                       : entry.start
                           ? *entry.start
                           : Array{shape, entry.filler.values(entry.random, shape.count())});
    for (const std::string& history : {history_key(key, 0), history_key(key, 1)}) {
      if (loaded.contains(history)) device_state.write(history, entry.format, loaded[history]);
    }
  }
  loaded.clear();
}

}  // namespace mini
