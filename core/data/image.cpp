#include "core/data/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;

[[noreturn]] void refuse(
    const std::string& message,
    const std::string& help = "replace the image, or remove it from the dataset") {
  throw Error({.code = Code::record_invalid, .message = message, .help = help});
}

Image blank(int64_t channels, int64_t height, int64_t width) {
  if (height * width > kMostPixels)
    refuse(cat("the image is ", height, 'x', width, ", more than 2^28 pixels"));
  Image image{.channels = channels, .height = height, .width = width, .interleaved = true};
  image.storage.resize(channels * height * width);
  image.pixels = image.storage.data();
  return image;
}

// From BGR, with or without alpha, by the weights of ITU-R BT.601.
Image to_grey(const Image& from) {
  Image grey = blank(1, from.height, from.width);
  const uint8_t* p = from.storage.data();
  for (uint8_t& level : grey.storage) {
    level = static_cast<uint8_t>((114 * p[0] + 587 * p[1] + 299 * p[2] + 500) / 1000);
    p += from.channels;
  }
  return grey;
}

// JPEGs store CMYK inverted, so each colour is its channel times the fourth.
Image from_cmyk(const Image& from) {
  Image bgr = blank(3, from.height, from.width);
  for (int64_t i = 0; i < from.height * from.width; ++i) {
    const uint8_t* p = &from.storage[4 * i];
    for (int c = 0; c < 3; ++c)
      bgr.storage[3 * i + c] = static_cast<uint8_t>((p[2 - c] * p[3] + 127) / 255);
  }
  return bgr;
}

Image decode_jpeg(std::string_view file, Colour colour) {
  thread_local const std::unique_ptr<void, decltype(&tjDestroy)> kDecoder(tjInitDecompress(),
                                                                          tjDestroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  // libjpeg calls a truncated file a warning, and paints the rest grey. Padding between segments
  // is the one warning that loses no pixel.
  const auto check = [&](int status) {
    const std::string_view reason = status == 0 ? "" : tjGetErrorStr2(kDecoder.get());
    const bool harmless = tjGetErrorCode(kDecoder.get()) == TJERR_WARNING &&
                          reason.find("extraneous bytes") != std::string_view::npos;
    if (status != 0 && !harmless) refuse(cat("the JPEG cannot be decoded whole: ", reason));
  };
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int space = 0;
  const int header = tjDecompressHeader3(kDecoder.get(), bytes, file.size(), &width, &height,
                                         &subsampling, &space);
  if (width < 1 || height < 1) {
    check(header);
    refuse("the JPEG holds no image");
  }
  const bool cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
  const bool grey = colour == Colour::grey || (colour == Colour::as_stored && space == TJCS_GRAY);
  Image image = blank(cmyk ? 4 : grey ? 1 : 3, height, width);
  check(tjDecompress2(kDecoder.get(), bytes, file.size(), image.storage.data(), width, 0, height,
                      cmyk   ? TJPF_CMYK
                      : grey ? TJPF_GRAY
                             : TJPF_BGR,
                      0));
  if (!cmyk) return image;
  return grey ? to_grey(from_cmyk(image)) : from_cmyk(image);
}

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
    int passes = 1;
    guarded([&] {
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_bgr(png_);
      const int type = png_get_color_type(png_, info_);
      const bool keeps_alpha = colour == Colour::as_stored && type == PNG_COLOR_TYPE_RGB_ALPHA;
      if (!keeps_alpha) png_set_strip_alpha(png_);
      if (colour == Colour::colour) png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Image image = blank(png_get_channels(png_, info_), png_get_image_height(png_, info_),
                        png_get_image_width(png_, info_));
    guarded([&] {
      for (int64_t y = 0; y < passes * image.height; ++y) {
        png_read_row(png_, &image.storage[y % image.height * image.width * image.channels],
                     nullptr);
      }
    });
    if (colour == Colour::grey && image.channels > 1) return to_grey(image);
    return image;
  }

 private:
  // libpng reports by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) refuse("the PNG cannot be decoded whole: " + problem_);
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

}  // namespace

Image decode_image(std::string_view file, Colour colour) {
  if (file.starts_with("\xff\xd8")) return decode_jpeg(file, colour);
  if (file.starts_with("\x89PNG")) return PngDecoder(file).decode(colour);
  refuse("the image is neither a JPEG nor a PNG",
         advice_for_foreign_file(file, "convert it to one of the two"));
}

Image resize_image(const Image& image, int64_t height, int64_t width) {
  Image resized = blank(image.channels, height, width);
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
