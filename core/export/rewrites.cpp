// The passes in which layers rewrite themselves, and one another.
#include <algorithm>

#include "core/base/text.h"
#include "core/export/passes.h"

namespace mini {

void use_caffe_layers(DeployNet& net) {
  const Net built = net.build();
  const std::vector<int> numbers = layer_numbers(built);
  std::vector<DeployLayer> layers;
  std::set<std::string> handed_out;
  const auto unused_name = [&](std::string name) {
    while (!handed_out.insert(name = net.unused_name(name)).second) name += '_';
    return name;
  };
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> warned;  // by type, fact
  for (size_t i = 0; i < built.nodes.size(); ++i) {
    if (built.nodes[i].is_repeat) continue;
    DeployLayer& layer = net.layers[numbers[i]];
    Rewrite rewrite{.unused_name = unused_name};
    std::vector<Array> weights = std::exchange(layer.weights, {});  // too large to copy
    rewrite.layers.emplace_back(layer).weights = std::move(weights);
    try {
      built.nodes[i].layer->as_caffe_layers(rewrite);
    } catch (Error& error) {
      layer.source.blame(error);
      throw;
    }
    if (!rewrite.warning.empty()) warned[{layer.type, rewrite.warning}].push_back(layer.name);
    for (LayerDraft& draft : rewrite.layers) layers.push_back(layer.derive(std::move(draft)));
  }
  net.layers = std::move(layers);
  for (const auto& [about, names] : warned) {
    net.warnings.push_back(
        {Code::export_differs,
         cat(about.first, ' ', names[0],
             names.size() > 1 ? cat(" and ", names.size() - 1, " more") : "", ": ", about.second)});
  }
}

int fold_affine_layers(DeployNet& net) {
  const Net built = net.build();
  const std::vector<int> numbers = layer_numbers(built);
  std::vector<int> host(built.nodes.size());  // for each node, the one that now computes its top
  for (int i = 0; i < std::ssize(built.nodes); ++i) {
    const Node& node = built.nodes[host[i] = i];
    DeployLayer& layer = net.layers[numbers[i]];
    if (layer.bottoms.size() != 1 || layer.tops.size() != 1) continue;
    const Value& x = built.values[node.bottoms[0].id];
    const bool is_output =
        built.blobs.at(x.name) == node.bottoms[0].id && std::ranges::count(net.outputs, x.name) > 0;
    DeployLayer& before = net.layers[numbers[host[x.producer]]];
    if (x.readers != 1 || is_output || before.bottoms.size() != 1 || before.tops.size() != 1)
      continue;
    const std::optional<Affine> affine = node.layer->as_affine(layer.weights);
    if (!affine || !built.nodes[host[x.producer]].layer->absorb(*affine, before)) continue;
    before.tops = layer.tops;
    host[i] = host[x.producer];
    layer.type.clear();
  }
  return static_cast<int>(
      std::erase_if(net.layers, [](const DeployLayer& layer) { return layer.type.empty(); }));
}

}  // namespace mini
