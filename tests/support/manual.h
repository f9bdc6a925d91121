// The entries of docs/layers.md, from what the layers declare.
#pragma once

#include "core/api/seeded_net.h"

namespace mini {

struct LayerCase : LayerType::Example {
  std::string type;

  std::string net() const { return net_around("type: '" + type + "' " + options, bottoms, tops); }
};

// Each entry shows the first case of its type, and lists the options and contracts of them all.
std::string layer_entries(const std::vector<LayerCase>& cases);

}  // namespace mini
