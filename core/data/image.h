// One record's pixels, and decoding them from a file.
#pragma once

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
  float label = 0;
  const void* pixels = nullptr;  // in `storage`, or valid until this thread reads another record
  std::vector<uint8_t> storage;

  Shape shape() const { return {channels, height, width}; }
};

enum class Colour : uint8_t { as_stored, colour, grey };

// JPEG or PNG, told by content. Colour is BGR, as in Caffe. Throws record-invalid unless
// the file decodes whole.
Image decode_image(std::string_view file, Colour colour);

// Bilinear, with half-pixel centres and no smoothing. Takes a decoded image.
Image resize_image(const Image& image, int64_t height, int64_t width);

}  // namespace mini
