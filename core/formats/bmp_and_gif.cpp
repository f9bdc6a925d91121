#include <algorithm>
#include <memory>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#include <stb_image.h>

#include "core/base/text.h"
#include "core/formats/codecs.h"

namespace mini {
namespace {

// stb_image reads zeros past the end of a file, so we note whether it went there.
struct Stream {
  std::string_view rest;
  bool ran_out = false;

  static Stream& of(void* stream) { return *static_cast<Stream*>(stream); }

  static int read(void* stream, char* to, int size) {
    const auto count = static_cast<int>(of(stream).rest.copy(to, size));
    of(stream).ran_out |= count == 0;
    skip(stream, count);
    return count;
  }
  static void skip(void* stream, int size) {
    of(stream).rest.remove_prefix(std::min<size_t>(size, of(stream).rest.size()));
  }
  static int ended(void* stream) { return of(stream).rest.empty() ? 1 : 0; }
};

}  // namespace

// Of an animation, the first frame.
Decoded decode_bmp_or_gif(std::string_view file) {
  int width = 0;
  int height = 0;
  int channels = 0;
  stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(file.data()),
                        static_cast<int>(file.size()), &width, &height, &channels);
  require_image_size(std::abs(int64_t{height}), std::abs(int64_t{width}));
  Stream stream{file};
  const stbi_io_callbacks calls{Stream::read, Stream::skip, Stream::ended};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&calls, &stream, &width, &height, &channels, 0), stbi_image_free);
  const char* format = image_format(file) == ImageFormat::bmp ? "BMP" : "GIF";
  if (stream.ran_out)
    refuse_image(cat("the ", format, " cannot be decoded whole: the file ends early"));
  if (!pixels || width < 1 || height < 1) {
    refuse_image(
        cat("the ", format, " cannot be decoded: ", pixels ? "no pixels" : stbi_failure_reason()),
        "save it again as a PNG, or remove it from the dataset");
  }
  Image image = blank_image(channels, height, width);
  std::copy_n(pixels.get(), image.storage.size(), image.storage.data());
  swap_red_and_blue(image);
  return {std::move(image)};
}

}  // namespace mini
