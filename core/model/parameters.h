// The parameters of all the nets of a job. Nets share them by layer name, as in Caffe.
#pragma once

#include "core/engine/device_state.h"

namespace mini {

// A layer's name, and how many layers with parameters had that name before it.
using LayerName = std::pair<std::string, int>;

// The nodes that hold parameters.
std::vector<std::pair<LayerName, const Node*>> weighted_layers(const Net& net);

class Parameters {
 public:
  // The key of each of the net's parameters. Throws shape-mismatch if it cannot share one.
  std::vector<std::string> add(const Net& net);

  // Values from files, by key: weights, and a solver's histories.
  std::map<std::string, Array> loaded;

  void set_filler(const std::string& key, const Filler& filler) {
    entries_.at(key).filler = filler;
  }

  // Puts every weight on the device: the loaded one, else its filler's.
  void initialise(DeviceState& device_state);

 private:
  struct Entry {
    Format format;
    Filler filler;
    Random random;
    std::shared_ptr<const Array> start;
  };

  std::map<std::string, Entry> entries_;
  std::map<LayerName, std::vector<std::pair<std::string, Shape>>> by_layer_;
};

}  // namespace mini
