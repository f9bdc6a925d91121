#include "core/data/image.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/data/codecs.h"

namespace mini {
namespace {

struct Tap {
  int64_t low;
  int64_t high;
  float weight;  // of the higher
};

std::vector<Tap> taps(int64_t from, int64_t to) {
  std::vector<Tap> all(to);
  for (int64_t i = 0; i < to; ++i) {
    const double centre =
        (static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to) - 0.5;
    const double x = std::clamp(centre, 0.0, static_cast<double>(from - 1));
    const auto low = static_cast<int64_t>(x);
    all[i] = {low, std::min(low + 1, from - 1), static_cast<float>(x - static_cast<double>(low))};
  }
  return all;
}

std::string_view other_format(std::string_view file) {
  const auto has = [&](size_t at, std::string_view mark) {
    return file.size() >= at && file.substr(at).starts_with(mark);
  };
  if (has(0, "GIF8")) return "GIF";
  if (has(0, "BM")) return "BMP";
  if (has(0, "II*") || (has(0, "MM") && has(3, "*"))) return "TIFF";
  if (has(8, "WEBP")) return "WebP";
  if (has(4, "ftypavif")) return "AVIF";
  return has(4, "ftyphei") || has(4, "ftypmif1") ? "HEIC" : "";
}

}  // namespace

void refuse_image(const std::string& message, const std::string& help) {
  throw Error({.code = Code::record_invalid, .message = message, .help = help});
}

void require_image_size(int64_t height, int64_t width) {
  if (Shape{height, width}.count() <= kMostPixels) return;
  refuse_image(cat("the image is ", height, 'x', width, ", more than 2^28 pixels"),
               "scale it down, or cut it into tiles");
}

Image blank_image(int64_t channels, int64_t height, int64_t width) {
  require_image_size(height, width);
  Image image{.channels = channels, .height = height, .width = width, .interleaved = true};
  image.storage.resize(channels * height * width);
  image.pixels = image.storage.data();
  return image;
}

Image to_grey(const Image& from) {
  Image grey = blank_image(1, from.height, from.width);
  const uint8_t* p = from.storage.data();
  for (uint8_t& level : grey.storage) {
    level = static_cast<uint8_t>((114 * p[0] + 587 * p[1] + 299 * p[2] + 500) / 1000);
    p += from.channels;
  }
  return grey;
}

Image decode_image(std::string_view file, Colour colour) {
  if (is_jpeg(file)) return decode_jpeg(file, colour);
  if (is_png(file)) return decode_png(file, colour);
  const std::string_view format = other_format(file);
  refuse_image(cat("the image is ", format, format.empty() ? "" : ", ", "neither a JPEG nor a PNG"),
               advice_for_foreign_file(file, "convert it to one of the two"));
}

Image resize_image(const Image& image, int64_t height, int64_t width) {
  constexpr int64_t kLongestSide = 65535;  // as in a JPEG
  if (std::max(height, width) > kLongestSide) {
    refuse_image(
        cat("the image would become ", height, 'x', width, ", with a side beyond ", kLongestSide),
        "ask for a smaller size");
  }
  Image resized = blank_image(image.channels, height, width);
  const std::vector<Tap> columns = taps(image.width, width);
  const int64_t depth = image.channels;
  uint8_t* to = resized.storage.data();
  for (const Tap& y : taps(image.height, height)) {
    const uint8_t* upper = &image.storage[y.low * image.width * depth];
    const uint8_t* lower = &image.storage[y.high * image.width * depth];
    for (const Tap& x : columns) {
      for (int64_t c = 0; c < depth; ++c) {
        const auto along = [&](const uint8_t* row) {
          const float left = row[x.low * depth + c];
          return left + x.weight * (static_cast<float>(row[x.high * depth + c]) - left);
        };
        *to++ = static_cast<uint8_t>(
            std::lrint(along(upper) + y.weight * (along(lower) - along(upper))));
      }
    }
  }
  return resized;
}

}  // namespace mini
