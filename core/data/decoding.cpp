#include "core/data/decoding.h"

#include "core/base/error.h"
#include "core/base/files.h"

namespace mini {

Image Decoding::read(const std::string& path) const {
  try {
    return decode_image(read_file(path, "image"), grey ? Colour::grey : Colour::colour);
  } catch (Error& error) {
    error.code = Code::record_invalid;
    error.where = {path};
    throw;
  }
}

Image Decoding::resized(Image image) const {
  const int64_t shorter = std::min(image.height, image.width);
  const auto wanted = [&](int64_t own, int64_t given) {
    if (short_side > 0) return (own * short_side + shorter / 2) / shorter;
    return given > 0 ? given : own;
  };
  const int64_t rows = wanted(image.height, height);
  const int64_t columns = wanted(image.width, width);
  if (rows == image.height && columns == image.width) return image;
  return resize_image(image, rows, columns);
}

}  // namespace mini
