#include "core/formats/exif.h"

#include <algorithm>

#include "core/formats/codecs.h"

namespace mini {
namespace {

constexpr std::string_view kTitle("Exif\0\0", 6);

// Zero if it lies beyond the end.
size_t number_at(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < size && at + size <= bytes.size(); ++i)
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  return value;
}

struct Turning {
  explicit Turning(int turn)
      : transposed(turn >= 5 && turn <= 8),
        from_right(turn == 2 || turn == 3 || turn == 7 || turn == 8),
        from_below(turn == 3 || turn == 4 || turn == 6 || turn == 7) {}

  bool transposed, from_right, from_below;
};

}  // namespace

// The block is a TIFF file: a byte order, then a directory of tags with twelve bytes each.
int orientation_in(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  const bool big = exif.starts_with("MM");
  if (!big && !exif.starts_with("II")) return 1;
  const size_t directory = number_at(exif, 4, 4, big);
  for (size_t i = 0; i < number_at(exif, directory, 2, big); ++i) {
    const size_t tag = directory + 2 + 12 * i;
    if (number_at(exif, tag, 2, big) == kOrientationTag)
      return static_cast<int>(number_at(exif, tag + 8, 2, big));
  }
  return 1;
}

std::string_view exif_of_webp(std::string_view file) {
  for (size_t at = 12; at + 8 <= file.size();) {
    const size_t length = number_at(file, at + 4, 4, false);
    const std::string_view chunk = file.substr(at + 8, length);
    if (file.substr(at, 4) == "EXIF")
      return chunk.starts_with(kTitle) ? chunk.substr(kTitle.size()) : chunk;
    at += 8 + length + length % 2;
  }
  return {};
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr size_t kApp1 = 0xffe1;
  constexpr size_t kStartOfScan = 0xffda;
  for (size_t at = 2; at + 4 <= file.size() && file[at] == '\xff';) {
    const size_t marker = number_at(file, at, 2);
    const size_t length = number_at(file, at + 2, 2);
    if (marker == kStartOfScan || length < 2) break;
    const std::string_view segment = file.substr(at + 4, length - 2);
    if (marker == kApp1 && segment.starts_with(kTitle)) return segment.substr(kTitle.size());
    at += marker == 0xffff ? 1 : 2 + length;  // 0xff may pad a marker
  }
  return {};
}

Image upright(Image image, int turn) {
  if (turn < 2 || turn > 8) return image;
  const auto [transposed, from_right, from_below] = Turning(turn);
  Image shown = blank_image(image.channels, transposed ? image.width : image.height,
                            transposed ? image.height : image.width, image.floats);
  const int64_t bytes = image.channels * (image.floats ? sizeof(float) : 1);  // of a pixel
  uint8_t* to = shown.storage.data();
  for (int64_t y = 0; y < shown.height; ++y) {
    for (int64_t x = 0; x < shown.width; ++x) {
      int64_t row = transposed ? x : y;
      int64_t column = transposed ? y : x;
      if (from_below) row = image.height - 1 - row;
      if (from_right) column = image.width - 1 - column;
      to = std::copy_n(&image.storage[(row * image.width + column) * bytes], bytes, to);
    }
  }
  return shown;
}

Wanted before_turning(Wanted wanted, int turn) {
  return [wanted = std::move(wanted), how = Turning(turn)](int64_t height, int64_t width) {
    const int64_t shown_height = how.transposed ? width : height;
    const int64_t shown_width = how.transposed ? height : width;
    Region r = wanted(shown_height, shown_width);
    if (how.transposed) r = {r.left, r.right, r.top, r.bottom};
    if (how.from_below) r = {height - r.bottom, height - r.top, r.left, r.right};
    if (how.from_right) r = {r.top, r.bottom, width - r.right, width - r.left};
    return r;
  };
}

}  // namespace mini
