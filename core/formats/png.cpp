#include <png.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"
#include "core/formats/exif.h"

namespace mini {
namespace {

// A text chunk, with its length and its CRC, that follows the header.
constexpr size_t kAfterHeader = 33;
constexpr std::string_view kOurChunk("\0\0\0\x12tEXtSoftware\0minitrain\x2b\x9b\x34\xf1", 30);

// libpng's simplified API would apply gamma and blend alpha, which Caffe's reader does not.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file) : rest_(file) {
    png_set_read_fn(png_, this, [](png_structp png, png_bytep to, size_t count) {
      std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
      if (count > rest.size()) png_error(png, "the file ends early");
      std::memcpy(to, rest.data(), count);
      rest.remove_prefix(count);
    });
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    Decoded bytes = read([&] {
      png_set_expand(png_);
      png_set_bgr(png_);
    });
    if (png_get_bit_depth(png_, info_) == 8) return bytes;
    const Image& from = bytes.image;
    Image deep = blank_image(from.channels / 2, from.height, from.width, true);
    for (size_t i = 0; i < from.storage.size() / 2; ++i) {
      samples_of<float>(deep)[i] =
          static_cast<float>(from.storage[2 * i] << 8 | from.storage[2 * i + 1]) / kLevelsOf16Bits;
    }
    return {std::move(deep), bytes.orientation};
  }

  Mask decode_mask() {
    Decoded stored = read([&] {
      png_set_packing(png_);
      png_set_strip_alpha(png_);
    });
    const Image image = upright(std::move(stored.image), stored.orientation);
    const int64_t sample = png_get_bit_depth(png_, info_) / 8;
    Mask mask{image.height, image.width, sample > 1,
              std::vector<uint16_t>(image.height * image.width)};
    for (int64_t i = 0; i < std::ssize(mask.values); ++i) {
      const uint8_t* p = &image.storage[i * image.channels];
      mask.values[i] = sample == 1 ? p[0] : p[0] << 8 | p[1];
      if (std::equal(p + sample, p + image.channels, p)) continue;
      refuse_image(cat("the mask holds colours and not class numbers, first at row ",
                       i / image.width, ", column ", i % image.width),
                   "save it as a palette or grey PNG in which each pixel's value is its class");
    }
    return mask;
  }

 private:
  // The result has a channel for each byte of a pixel. `choose` sets libpng's transforms.
  template <class Choose>
  Decoded read(const Choose& choose) {
    guarded([&] {
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_read_info(png_, info_);
    });
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    require_image_size(height, width);
    // Deflate shrinks nothing further than this, so a damaged size costs no memory.
    constexpr int64_t kMostPixelsInAByte = 8 * 1032;
    if (height * width / kMostPixelsInAByte > std::ssize(rest_))
      refuse_image("the PNG cannot be decoded whole: the file ends early");
    int passes = 1;
    guarded([&] {
      choose();
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Image image = blank_image(png_get_channels(png_, info_) * png_get_bit_depth(png_, info_) / 8,
                              height, width);
    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;
    guarded([&] {
      for (int64_t y = 0; y < passes * height; ++y)
        png_read_row(png_, &image.storage[y % height * width * image.channels], nullptr);
    });
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return {std::move(image), orientation_in({reinterpret_cast<const char*>(exif), exif_size})};
  }

  // libpng reports by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_image("the PNG cannot be decoded whole: " + problem_);
    calls();
  }

  static void on_error(png_structp png, png_const_charp text) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->problem_ = text;
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::string problem_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                            [](png_structp, png_const_charp) {});
  png_infop info_ = png_create_info_struct(png_);
};

std::string encode(const Image& image, png_uint_32 format,
                   const std::vector<uint8_t>& palette = {}) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = format,
                .colormap_entries = static_cast<png_uint_32>(palette.size() / 3)};
  size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  MINI_CHECK(
      png_image_write_to_memory(&png, file.data(), &size, 0, image.pixels, 0, palette.data()) != 0);
  file.resize(size);
  return file.insert(kAfterHeader, kOurChunk);
}

}  // namespace

Decoded decode_png(std::string_view file) { return PngDecoder(file).decode(); }

Mask decode_mask(std::string_view file) {
  if (image_format(file) == ImageFormat::png) return PngDecoder(file).decode_mask();
  refuse_image(image_format(file) == ImageFormat::jpeg
                   ? "the mask is a JPEG, which blurs class numbers"
                   : "the mask is not a PNG",
               "export the masks again as palette or grey PNGs");
}

std::string encode_png(const Image& image) {
  MINI_CHECK(image.interleaved && image.channels == 3);
  return encode(image, PNG_FORMAT_BGR);
}

std::string encode_mask(const Image& classes) {
  MINI_CHECK(classes.channels == 1 && !classes.floats);
  std::vector<uint8_t> palette;
  for (int label = 0; label <= UINT8_MAX; ++label) {
    const auto [blue, green, red] = colour_of_class(static_cast<float>(label));
    palette.insert(palette.end(), {red, green, blue});
  }
  return encode(classes, PNG_FORMAT_RGB_COLORMAP, palette);
}

bool is_our_png(const std::string& path) {
  return start_of_file(path, kAfterHeader + kOurChunk.size()).ends_with(kOurChunk);
}

}  // namespace mini
