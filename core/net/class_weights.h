// How much each class counts in a loss.
#pragma once

#include "core/net/net.h"

namespace mini {

// For a node that is being set up, whose bottom 1 holds labels. `options` is its loss_param. Gives
// nothing if all classes count alike.
std::vector<float> class_weights(Node& node, const Options& options, int64_t classes);

}  // namespace mini
