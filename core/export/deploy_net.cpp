#include "core/export/deploy_net.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/model/class_names.h"
#include "core/model/weights_file.h"

namespace mini {
namespace {

DeployLayer layer_from(const LayerSpec& spec) {
  DeployLayer layer{{spec.name, spec.type, spec.bottoms, spec.tops, spec.deployed_blocks()}, spec};
  if (spec.phase == Phase::train) layer.options.set("phase", "TRAIN");
  for (const ParamSpec& param : spec.params) {
    Options shared = Options::layer().add("param.name", param.shared_name).children("param")[0];
    if (param.permissive) shared.set("share_mode", "PERMISSIVE");
    layer.options.add("param", shared);
  }
  return layer;
}

}  // namespace

DeployNet DeployNet::from(const Options& prototxt, const NetState& state,
                          const std::vector<std::string>& weights) {
  DeployNet net{prototxt.text("name"), prototxt.where().file, prototxt, read_recipe(weights)};
  net.recipe = recipe_of_outputs(prototxt, state, *net.trained);
  for (const LayerSpec& spec : select_layers(prototxt, state))
    net.layers.push_back(layer_from(spec));
  return net;
}

Options DeployNet::prototxt() const {
  Options net = Options::net(file);
  if (!name.empty()) net.set("name", name);
  for (const DeployLayer& layer : layers) {
    Options block = layer.options.at(layer.source.options.where());
    block.set("name", layer.name).set("type", layer.type);
    net.add("layer", block.set("bottom", layer.bottoms).set("top", layer.tops));
  }
  return net;
}

Net DeployNet::build(const std::map<std::string, Shape>& input_shapes) const {
  return Net::build(prototxt(), {.input_shapes = input_shapes});
}

std::vector<std::string> DeployNet::describe() const {
  const Net net = build();
  std::vector<std::string> lines;
  for (const int id : net.inputs()) {
    const Value& input = net.values[id];
    const auto images = std::ranges::find(recipe.inputs, input.name, &ImageRecipe::blob);
    lines.push_back(cat("Input ", input.name, ' ', input.shape,
                        images == recipe.inputs.end() ? "" : ": " + images->steps()));
  }
  for (const std::string& output : outputs)
    lines.push_back(cat("Output ", output, ' ', net.values[net.value_named(output)].shape));
  return lines;
}

std::string DeployNet::unused_name(const std::string& stem) const {
  std::string candidate = stem;
  const auto uses = [&](const DeployLayer& layer) {
    return layer.name == candidate || std::ranges::count(layer.tops, candidate) > 0;
  };
  for (int n = 2; std::ranges::any_of(layers, uses); ++n) candidate = cat(stem, '_', n);
  return candidate;
}

std::vector<int> layer_numbers(const Net& net) {
  std::vector<int> numbers;
  int number = -1;
  for (const Node& node : net.nodes) numbers.push_back(node.is_repeat ? number : ++number);
  return numbers;
}

}  // namespace mini
