// Each layer's ONNX form, and whether those hold for images of any size.
#pragma once

#include "core/export/deploy_net.h"
#include "core/export/onnx_graph.h"

namespace mini::onnx {

// Returns the tensor of each of the net's values. The axes in which `other` differs are free.
std::vector<Name> add_layers(LayerGraph& graph, const DeployNet& deploy, const Net& net,
                             const Net& other);

// For a net that makes maps of one input of images: `other` with another height and width too, if
// the graph is then right for all. Otherwise it warns.
std::optional<Net> with_free_sides(DeployNet& deploy, const Net& net, const Net& other);

}  // namespace mini::onnx
