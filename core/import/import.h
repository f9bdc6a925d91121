// From an ONNX file to a deploy net and its weights.
#pragma once

#include "core/import/net_draft.h"

namespace mini {

struct ImportedNet {
  // `shapes` are of inputs, in place of the file's. Throws one Error for all that it cannot import.
  static ImportedNet from(const std::string& path, const std::map<std::string, Shape>& shapes);

  std::string name;
  std::vector<ImportedLayer> layers;
  std::vector<std::string> outputs;
  std::string recipe;  // as JSON, if the file has one
  bool has_free_batch = false;

  std::string prototxt() const;  // with a line for each layer
  std::string safetensors(const std::map<std::string, std::string>& metadata = {}) const;
};

}  // namespace mini
