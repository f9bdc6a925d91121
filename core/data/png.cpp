#include <png.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/data/codecs.h"
#include "core/data/exif.h"

namespace mini {
namespace {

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

  Image decode(Colour colour) {
    Image image = read(colour != Colour::as_stored, [&](int type) {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_bgr(png_);
      const bool keeps_alpha = colour == Colour::as_stored && type == PNG_COLOR_TYPE_RGB_ALPHA;
      if (!keeps_alpha) png_set_strip_alpha(png_);
      if (colour == Colour::colour) png_set_gray_to_rgb(png_);
    });
    if (colour == Colour::grey && image.channels > 1) return to_grey(image);
    return image;
  }

  Mask decode_mask() {
    const Image image = read(true, [&](int /*type*/) {
      png_set_packing(png_);
      png_set_strip_alpha(png_);
    });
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
  Image read(bool turned, const Choose& choose) {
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
      choose(png_get_color_type(png_, info_));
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
    if (!turned || png_get_eXIf_1(png_, info_, &exif_size, &exif) == 0) return image;
    return upright(std::move(image), {reinterpret_cast<const char*>(exif), exif_size});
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

}  // namespace

Image decode_png(std::string_view file, Colour colour) { return PngDecoder(file).decode(colour); }

Mask decode_mask(std::string_view file) {
  if (is_png(file)) return PngDecoder(file).decode_mask();
  refuse_image(
      is_jpeg(file) ? "the mask is a JPEG, which blurs class numbers" : "the mask is not a PNG",
      "export the masks again as palette or grey PNGs");
}

std::string encode_png(const Image& image) {
  MINI_CHECK(image.interleaved && image.channels == 3);
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = PNG_FORMAT_BGR};
  size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  MINI_CHECK(png_image_write_to_memory(&png, file.data(), &size, 0, image.pixels, 0, nullptr) != 0);
  file.resize(size);
  return file;
}

}  // namespace mini
