// A weights file of either format, as layers see it.
#pragma once

#include "core/formats/blob_file.h"
#include "core/model/parameters.h"

namespace mini {

class StoredWeights {
 public:
  static std::unique_ptr<StoredWeights> open(const std::string& path);
  virtual ~StoredWeights() = default;

  // The layer's blobs in the order of its parameters, or nothing if the file lacks the layer.
  // Throws weights-mismatch if it has only some of them, or more.
  virtual std::optional<std::vector<StoredBlob>> take(const LayerName& name, const Node& node) = 0;

  virtual std::vector<LayerName> in_order() const = 0;  // at least those that were taken
  virtual std::vector<std::string> left() const = 0;    // what was not

  Seal seal = Seal::absent;
};

// The name of a parameter in a safetensors file.
std::string tensor_name(const LayerName& layer, const Node& node, size_t k);

}  // namespace mini
