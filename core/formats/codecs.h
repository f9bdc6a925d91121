// The file formats behind decode_image(), and what they share.
#pragma once

#include <string>

#include "core/formats/image.h"

namespace mini {

enum class ImageFormat : uint8_t { none, jpeg, png, bmp, gif, tiff, webp, pnm };

ImageFormat image_format(std::string_view start);
bool has_image_extension(std::string_view name);  // also of formats that we refuse
bool may_have_16_bits(const std::string& path);   // judged by its first bytes

// An image as its file has it: grey or BGR, and then alpha if the channels are even in number.
struct Decoded {
  Image image;
  int orientation = 1;  // as EXIF and TIFF number them
};

Decoded decode_jpeg(std::string_view file, bool grey);
Decoded decode_png(std::string_view file);
Decoded decode_tiff(std::string_view file);
Decoded decode_webp(std::string_view file);
Decoded decode_bmp_or_gif(std::string_view file);
Decoded decode_pnm(std::string_view file);

std::string encode_png(const Image& image);                // from interleaved BGR
std::string encode_jpeg(const Image& image, int quality);  // likewise, or from grey
std::string encode_mask(
    const Image& classes);  // from one channel of bytes, with colour_of_class() as its palette
bool is_our_png(const std::string& path);  // encode_png() or encode_mask() made it

struct Mask {
  int64_t height = 0;
  int64_t width = 0;
  bool deep = false;  // 16 bits
  std::vector<uint16_t> values;
};

// The numbers that a PNG stores: a palette's indices, or grey levels of any depth, unscaled.
Mask decode_mask(std::string_view file);

inline constexpr float kLevelsOf16Bits = 257;  // to each of 8 bits: 65535 becomes 255

[[noreturn]] void refuse_image(
    const std::string& message,
    const std::string& help = "replace the image, or remove it from the dataset");

void require_image_size(int64_t height, int64_t width);
Image blank_image(int64_t channels, int64_t height, int64_t width,
                  bool floats = false);  // interleaved

// The samples of an image that owns them.
template <class T>
T* samples_of(Image& image) {
  return reinterpret_cast<T*>(image.storage.data());
}

void swap_red_and_blue(Image& image);  // in place, in an interleaved image

}  // namespace mini
