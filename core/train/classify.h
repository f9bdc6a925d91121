// From image files to class probabilities.
#pragma once

#include "core/train/model.h"

namespace mini {

// What a data layer would have done, for a net that has an Input layer in its place.
struct Preparation {
  std::string mean;  // a file, or a number for each channel: "104,117,123"
  std::optional<double> scale;
};

struct Classified {
  std::vector<std::string> classes;
  std::vector<std::vector<float>> probabilities;  // a row for each file
};

// Each image is stretched to the size of the net's records,
// and then cropped and scaled as they are. The model must not have been started.
Classified classify(Model& model, const std::vector<std::string>& files,
                    const std::string& class_file, const Preparation& preparation);

}  // namespace mini
