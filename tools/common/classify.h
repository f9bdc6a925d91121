// From image files to a net's answers, by the same steps as an export of that net.
#pragma once

#include "core/config/layer_spec.h"
#include "core/engine/settings.h"

namespace mini {

struct ImageRequest {
  std::string model;
  std::vector<std::string> weights;
  NetState state;
  Settings settings;
  std::vector<std::string> files;
  std::string class_file;

  // For a net with an Input layer, in place of what its weights say.
  std::string mean;  // a file, or a number for each channel: "104,117,123"
  std::optional<double> scale;
};

struct Classified {
  std::vector<std::string> classes;
  std::vector<std::vector<float>> scores;  // a row for each file, as the deploy net gives it
  bool regression = false;
};

Classified classify(const ImageRequest& request);

}  // namespace mini
