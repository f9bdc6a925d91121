// The files for a net whose answers are pictures: a mask and an overlay, an array, or drawn boxes.
#pragma once

#include <filesystem>

#include "tools/predict/boxes.h"
#include "tools/predict/predictor.h"

namespace mini {

class PixelFiles {
 public:
  // Throws usage if a file would take the place of one of the images.
  PixelFiles(const Predictor& predictor, std::filesystem::path folder);

  std::string name(int64_t picture) const;  // from the folder

  // Safe from several threads. For a mask it gives each class's share of the pixels.
  std::vector<float> write(const Predictor::Answer& answer) const;
  void draw(int64_t picture, const Image& image, const std::vector<DetectedBox>& boxes) const;

 private:
  const Predictor& predictor_;
  std::filesystem::path folder_;
  bool masks_;
  std::map<int64_t, int> numbers_;  // of the pictures whose name an earlier one has
};

}  // namespace mini
