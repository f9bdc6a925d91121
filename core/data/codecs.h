// The file formats behind decode_image(), and what they share.
#pragma once

#include <string>

#include "core/data/image.h"

namespace mini {

inline bool is_jpeg(std::string_view file) { return file.starts_with("\xff\xd8"); }
inline bool is_png(std::string_view file) { return file.starts_with("\x89PNG"); }

Image decode_jpeg(std::string_view file, Colour colour);
Image decode_png(std::string_view file, Colour colour);
std::string encode_png(const Image& image);                // from interleaved BGR
std::string encode_jpeg(const Image& image, int quality);  // likewise, or from grey

struct Mask {
  int64_t height = 0;
  int64_t width = 0;
  bool deep = false;  // 16 bits
  std::vector<uint16_t> values;
};

// The numbers that a PNG stores: a palette's indices, or grey levels of any depth, unscaled.
Mask decode_mask(std::string_view file);

[[noreturn]] void refuse_image(
    const std::string& message,
    const std::string& help = "replace the image, or remove it from the dataset");
void require_image_size(int64_t height, int64_t width);
Image blank_image(int64_t channels, int64_t height, int64_t width);  // interleaved

// From BGR, with or without alpha, by the weights of ITU-R BT.601.
Image to_grey(const Image& from);

}  // namespace mini
