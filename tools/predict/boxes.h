// A detector's answer to one image.
#pragma once

#include "core/formats/image.h"
#include "core/tensor/array.h"

namespace mini {

struct DetectedBox {
  int label;
  float score;
  std::array<float, 4> edges;  // left, top, right and bottom, in the image's own pixels
};

// The best `top` of DetectionOutput's rows, or else those with a score of a half or more.
std::vector<DetectedBox> boxes_in(const Array& rows, const Image& image,
                                  std::optional<int64_t> top);

// 1 + the class of the box whose frame covers a pixel, or 0.
Image frames_of(const std::vector<DetectedBox>& boxes, const Image& image);

}  // namespace mini
