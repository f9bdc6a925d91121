#include "tools/predict/boxes.h"

#include <algorithm>
#include <cmath>

#include "core/formats/codecs.h"

namespace mini {

std::vector<DetectedBox> boxes_in(const Array& rows, const Image& image,
                                  std::optional<int64_t> top) {
  std::vector<DetectedBox> boxes;
  for (auto row = rows.values.begin(); row != rows.values.end() && row[1] >= 0; row += 7) {
    if (top ? std::ssize(boxes) == *top : row[2] < 0.5F) break;
    DetectedBox& box = boxes.emplace_back(DetectedBox{static_cast<int>(row[1]), row[2]});
    for (int k = 0; k < 4; ++k)
      box.edges[k] = row[3 + k] * static_cast<float>(k % 2 == 0 ? image.width : image.height);
  }
  return boxes;
}

Image frames_of(const std::vector<DetectedBox>& boxes, const Image& image) {
  Image frames = blank_image(1, image.height, image.width);
  auto* out = samples_of<uint8_t>(frames);
  std::fill_n(out, image.height * image.width, 0);
  const int64_t thickness = 2 + std::min(image.height, image.width) / 200;
  for (auto box = boxes.rbegin(); box != boxes.rend(); ++box) {
    std::array<int64_t, 4> at = {};
    for (int k = 0; k < 4; ++k)
      at[k] = std::lround(std::fmin(std::fmax(box->edges[k], 0),
                                    static_cast<float>(k % 2 == 0 ? image.width : image.height)));
    for (int64_t y = at[1]; y < at[3]; ++y) {
      for (int64_t x = at[0]; x < at[2]; ++x) {
        if (std::min({x - at[0], y - at[1], at[2] - 1 - x, at[3] - 1 - y}) < thickness)
          out[y * image.width + x] = static_cast<uint8_t>(1 + box->label % 254);
      }
    }
  }
  return frames;
}

}  // namespace mini
