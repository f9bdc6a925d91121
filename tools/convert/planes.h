// A record's values in C, H, W order, in memory of its own.
#pragma once

#include "core/formats/image.h"

namespace mini {

struct Planes {
  Shape shape;
  std::vector<uint8_t> bytes;
  std::vector<float> floats;  // if there are no bytes
  std::optional<float> label;

  static Planes of(const Image& image);

  float operator[](int64_t i) const {
    return bytes.empty() ? floats[i] : static_cast<float>(bytes[i]);
  }
  void reverse_channels();
  std::string datum() const;
  std::string jpeg_datum(int quality) const;  // of bytes, in one channel or as BGR
};

}  // namespace mini
