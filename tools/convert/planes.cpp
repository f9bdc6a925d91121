#include "tools/convert/planes.h"

#include <algorithm>

#include "core/data/datum.h"
#include "core/formats/codecs.h"

namespace mini {

Planes Planes::of(const Image& image) {
  Planes planes{.shape = image.shape(), .label = image.label};
  const int64_t area = image.height * image.width;
  const auto copy = [&](const auto* from, auto& to) {
    to.assign(from, from + image.channels * area);
    for (int64_t c = 0; image.interleaved && c < image.channels; ++c) {
      for (int64_t i = 0; i < area; ++i) to[c * area + i] = from[i * image.channels + c];
    }
  };
  image.floats ? copy(static_cast<const float*>(image.pixels), planes.floats)
               : copy(static_cast<const uint8_t*>(image.pixels), planes.bytes);
  return planes;
}

void Planes::reverse_channels() {
  const int64_t area = shape.count(1);
  const auto reverse = [&](auto& values) {
    for (int64_t c = 0; c < shape[0] / 2; ++c)
      std::swap_ranges(&values[c * area], &values[(c + 1) * area],
                       &values[(shape[0] - 1 - c) * area]);
  };
  bytes.empty() ? reverse(floats) : reverse(bytes);
}

std::string Planes::datum() const {
  return to_datum(
      {.channels = shape[0],
       .height = shape[1],
       .width = shape[2],
       .floats = bytes.empty(),
       .label = label,
       .pixels = bytes.empty() ? static_cast<const void*>(floats.data()) : bytes.data()});
}

std::string Planes::jpeg_datum(int quality) const {
  if (bytes.empty()) refuse_image("the image has 16 bits, and a JPEG holds 8", "leave out --jpeg");
  Image image = blank_image(shape[0], shape[1], shape[2]);
  const int64_t area = image.height * image.width;
  for (int64_t c = 0; c < image.channels; ++c) {
    for (int64_t i = 0; i < area; ++i) image.storage[i * image.channels + c] = bytes[c * area + i];
  }
  return to_encoded_datum(encode_jpeg(image, quality), label);
}

}  // namespace mini
