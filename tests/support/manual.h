// The table in docs/layers.md, from what layers read and declare when they are set up.
#pragma once

#include <string>
#include <vector>

namespace mini {

// One row for each type that is the last layer of one of these nets.
std::string layer_table(const std::vector<std::string>& prototxts);

}  // namespace mini
