// One record's pixels, and decoding them from a file.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "core/tensor/shape.h"

namespace mini {

struct Image {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  bool interleaved = false;  // H, W, C as decoders give it; otherwise C, H, W as a Datum holds it
  bool floats = false;
  std::optional<float> label;
  const void* pixels = nullptr;  // in `storage`, or valid until this thread reads another record
  std::vector<uint8_t> storage;

  Shape shape() const { return {channels, height, width}; }

  // Calls body(values), with a pointer to bytes or to floats.
  template <class Body>
  void visit(const Body& body) const {
    floats ? body(static_cast<const float*>(pixels)) : body(static_cast<const uint8_t*>(pixels));
  }
};

enum class Colour : uint8_t { as_stored, colour, grey };

// Any format of docs/data.md, told by content. Colour is BGR, as in Caffe. Samples of 16 bits
// become floats from 0 to 255. Throws record-invalid if pixels are lost.
Image decode_image(std::string_view file, Colour colour);

Image resize_image(const Image& image, int64_t height, int64_t width);  // bilinear, no smoothing

// Of `from` pixels that are resized to `to`, the one under the centre of pixel i.
inline int64_t nearest_pixel(int64_t i, int64_t from, int64_t to) {
  return (2 * i + 1) * from / (2 * to);
}

std::array<uint8_t, 3> colour_of_class(float label);  // as BGR; 0 is black, and 255 white

Image with_channels_reversed(const Image& image);

}  // namespace mini
