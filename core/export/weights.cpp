#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/export/passes.h"
#include "core/model/weights_file.h"

namespace mini {
namespace {

void require_finite(const DeployLayer& layer, const Array& blob, int k) {
  const auto bad = std::ranges::find_if(blob.values, [](float x) { return !std::isfinite(x); });
  if (bad == blob.values.end()) return;
  Report report{.code = Code::non_finite,
                .message = cat("parameter ", k, " holds ", *bad),
                .help = "export a snapshot from before the run diverged",
                .value = *bad};
  layer.source.blame(report);
  throw Error(report);
}

}  // namespace

// Layers of one name take their weights from a file in turn.
void require_own_turns(const DeployNet& net) {
  const Net built = net.build();
  const std::vector<int> numbers = layer_numbers(built);
  for (size_t i = 0; i < built.nodes.size(); ++i) {
    const DeployLayer& layer = net.layers[numbers[i]];
    if (!layer.follows_namesake || built.nodes[i].params.empty()) continue;
    Report report{.code = Code::weights_mismatch,
                  .message = cat("an earlier layer is also named ", layer.name,
                                 ", and this one would get its weights once it is left out"),
                  .help = "add the earlier layer's top to --outputs"};
    layer.source.blame(report);
    throw Error(report);
  }
}

void attach_weights(DeployNet& net, const std::vector<std::string>& files) {
  const Net built = net.build();
  net.warnings.insert(net.warnings.end(), built.warnings.begin(), built.warnings.end());
  Parameters parameters;
  const KeyedNet keyed{&built, parameters.add(built)};
  const std::vector<int> numbers = layer_numbers(built);
  // --outputs may have left no layer for a file to match.
  Loading loading = built.params.empty() ? Loading{} : load_weights(files, {keyed}, parameters);
  std::erase_if(loading.unfilled, [&](const Node* node) {
    return !net.layers[numbers[node - built.nodes.data()]].weights.empty();  // the export's own
  });
  if (files.empty() && !loading.unfilled.empty()) {
    throw Error({.code = Code::usage,
                 .message = "the net has weights, and no file gives them",
                 .help = "add --weights FILE.caffemodel"});
  }
  loading.require_complete("give the weights that were trained with this net");
  require_own_turns(net);
  for (size_t i = 0; i < built.nodes.size(); ++i) {
    DeployLayer& layer = net.layers[numbers[i]];
    if (!layer.weights.empty()) continue;
    layer.options.clear("param");
    for (const PortSpec& port : built.nodes[i].params) {
      Array blob{port.shape, parameters.loaded.at(keyed.keys[port.id]).values};
      require_finite(layer, blob, static_cast<int>(layer.weights.size()));
      layer.weights.push_back(std::move(blob));
    }
  }
}

}  // namespace mini
