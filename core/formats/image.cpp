#include "core/formats/image.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/limits.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"
#include "core/formats/exif.h"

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

template <class T>
T rounded(float x) {
  if constexpr (std::is_integral_v<T>) return static_cast<T>(std::lrint(x));
  return static_cast<T>(x);
}

// Calls body(from, to), with pointers of one type to the samples of both.
template <class Body>
Image mapped(const Image& from, Image to, const Body& body) {
  from.visit([&]<class T>(const T* samples) { body(samples, samples_of<T>(to)); });
  to.label = from.label;
  return to;
}

bool has_mark(std::string_view file, size_t at, std::string_view mark) {
  return file.size() >= at && file.substr(at).starts_with(mark);
}

// Dropping alpha, as Caffe does, keeps a picture that lies under it. Where there is none, alpha
// tells ink from ground, and this gives the ground's level: white, or black behind light ink.
template <class T>
std::optional<float> ground_of(const T* samples, int64_t pixels, int64_t channels) {
  const int64_t colours = channels - 1;
  const T* hidden = nullptr;
  int64_t clear = 0;
  bool one_colour = true;
  bool one_alpha = true;
  bool one_ground = true;
  bool light_ink = true;
  for (const T* p = samples; p != samples + pixels * channels; p += channels) {
    one_colour &= std::equal(p, p + colours, samples);
    one_alpha &= p[colours] == samples[colours];
    if (p[colours] > 0) {
      light_ink &= *std::min_element(p, p + colours) >= 192;
      continue;
    }
    if (clear++ == 0) hidden = p;
    one_ground &= std::equal(p, p + colours, hidden);
  }
  constexpr int64_t kLeastShare = 16;  // fewer clear pixels may be of one colour by chance
  if (one_alpha || !(one_colour || (one_ground && clear > 1 && clear * kLeastShare >= pixels)))
    return std::nullopt;
  return light_ink ? 0.0F : 255.0F;
}

Image without_alpha(const Image& image) {
  const int64_t colours = image.channels - 1;
  const int64_t pixels = image.height * image.width;
  return mapped(image, blank_image(colours, image.height, image.width, image.floats),
                [&]<class T>(const T* from, T* to) {
                  const std::optional<float> ground = ground_of(from, pixels, image.channels);
                  for (int64_t i = 0; i < pixels; ++i, from += image.channels) {
                    const float cover = static_cast<float>(from[colours]) / 255;
                    for (int64_t c = 0; c < colours; ++c)
                      *to++ =
                          ground ? rounded<T>(cover * from[c] + (1 - cover) * *ground) : from[c];
                  }
                });
}

// Between grey and BGR, by the weights of ITU-R BT.601.
Image with_channels(const Image& image, int64_t channels) {
  return mapped(
      image, blank_image(channels, image.height, image.width, image.floats),
      [&]<class T>(const T* from, T* to) {
        for (int64_t i = image.height * image.width; i > 0; --i, from += image.channels) {
          if (channels == 3) {
            to = std::fill_n(to, 3, *from);
          } else if constexpr (std::is_integral_v<T>) {
            *to++ = static_cast<T>((114 * from[0] + 587 * from[1] + 299 * from[2] + 500) / 1000);
          } else {
            *to++ = static_cast<T>(0.114 * from[0] + 0.587 * from[1] + 0.299 * from[2]);
          }
        }
      });
}

Decoded decode_any(std::string_view file, bool grey) {
  switch (image_format(file)) {
    case ImageFormat::jpeg: return decode_jpeg(file, grey);
    case ImageFormat::png: return decode_png(file);
    case ImageFormat::tiff: return decode_tiff(file);
    case ImageFormat::webp: return decode_webp(file);
    case ImageFormat::pnm: return decode_pnm(file);
    case ImageFormat::bmp:
    case ImageFormat::gif: return decode_bmp_or_gif(file);
    case ImageFormat::none: break;
  }
  const std::string fix = "convert it to JPEG, PNG, BMP, TIFF, WebP, PNM or GIF";
  if (has_mark(file, 4, "ftypavif")) refuse_image("the image is an AVIF, which is not read", fix);
  if (has_mark(file, 4, "ftyphei") || has_mark(file, 4, "ftypmif1"))
    refuse_image("the image is a HEIC, which is not read", fix);
  refuse_image("the file is no image of a known format", advice_for_foreign_file(file, fix));
}

Image in_colour(Decoded decoded, Colour colour) {
  auto& [image, orientation] = decoded;
  if (image.channels == 2 || (image.channels == 4 && colour != Colour::as_stored))
    image = without_alpha(image);
  if (colour == Colour::as_stored) return std::move(image);
  const int64_t channels = colour == Colour::grey ? 1 : 3;
  if (image.channels != channels) image = with_channels(image, channels);
  return upright(std::move(image), orientation);
}

}  // namespace

ImageFormat image_format(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xff\xd8")) return ImageFormat::jpeg;
  if (start.starts_with("\x89PNG")) return ImageFormat::png;
  if (start.starts_with("GIF8")) return ImageFormat::gif;
  if (start.starts_with("BM") && has_mark(start, 15, "\0\0\0"sv)) return ImageFormat::bmp;
  if (start.starts_with("RIFF") && has_mark(start, 8, "WEBP")) return ImageFormat::webp;
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(mark)) return ImageFormat::tiff;
  }
  const bool pnm = start.size() > 2 && start[0] == 'P' && start[1] >= '1' && start[1] <= '6' &&
                   std::isspace(static_cast<unsigned char>(start[2])) != 0;
  return pnm ? ImageFormat::pnm : ImageFormat::none;
}

bool has_image_extension(std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif",
                                              ".tiff", ".webp", ".heic", ".avif", ".ppm", ".pgm",
                                              ".pbm", ".pnm"},
      [&](std::string_view ending) { return lower.ends_with(ending); });
}

bool may_have_16_bits(const std::string& path) {
  constexpr size_t kPngDepth = 24;
  const std::string start = start_of_file(path, kPngDepth + 1);
  const ImageFormat format = image_format(start);
  return format == ImageFormat::tiff || format == ImageFormat::pnm ||
         (format == ImageFormat::png && has_mark(start, kPngDepth, "\x10"));
}

void refuse_image(const std::string& message, const std::string& help) {
  throw Error({.code = Code::record_invalid, .message = message, .help = help});
}

void require_image_size(int64_t height, int64_t width) {
  if (Shape{height, width}.count() <= kMostPixels) return;
  refuse_image(cat("the image is ", height, 'x', width, ", more than 2^28 pixels"),
               "scale it down, or cut it into tiles");
}

Image blank_image(int64_t channels, int64_t height, int64_t width, bool floats) {
  require_image_size(height, width);
  Image image{.channels = channels,
              .height = height,
              .width = width,
              .interleaved = true,
              .floats = floats};
  image.storage.resize(channels * height * width * (floats ? sizeof(float) : 1));
  image.pixels = image.storage.data();
  return image;
}

void swap_red_and_blue(Image& image) {
  const int64_t size = image.floats ? sizeof(float) : 1;
  for (auto p = image.storage.begin(); image.channels >= 3 && p != image.storage.end();
       p += image.channels * size)
    std::swap_ranges(p, p + size, p + 2 * size);
}

Image decode_image(std::string_view file, Colour colour) {
  return in_colour(decode_any(file, colour == Colour::grey), colour);
}

Image decode_part(std::string_view file, Colour colour, const Wanted& wanted, bool known_good) {
  if (!wanted || image_format(file) != ImageFormat::jpeg) return decode_image(file, colour);
  const int turn = colour == Colour::as_stored ? 1 : orientation_in(exif_of_jpeg(file));
  return in_colour(
      {decode_jpeg_part(file, colour == Colour::grey, before_turning(wanted, turn), known_good),
       turn},
      colour);
}

Image with_channels_reversed(const Image& image) {
  const int64_t area = image.height * image.width;
  Image reversed = blank_image(image.channels, image.height, image.width, image.floats);
  return mapped(image, std::move(reversed), [&](const auto* from, auto* to) {
    for (int64_t i = 0; i < area; ++i) {
      for (int64_t c = image.channels - 1; c >= 0; --c)
        *to++ = from[image.interleaved ? i * image.channels + c : c * area + i];
    }
  });
}

Image resize_image(const Image& image, int64_t height, int64_t width) {
  constexpr int64_t kLongestSide = 65535;  // as in a JPEG
  if (std::max(height, width) > kLongestSide) {
    refuse_image(
        cat("the image would become ", height, 'x', width, ", with a side beyond ", kLongestSide),
        "ask for a smaller size");
  }
  const std::vector<Tap> columns = taps(image.width, width);
  const int64_t step = image.interleaved ? image.channels : 1;  // from pixel to pixel
  const int64_t plane = image.interleaved ? 1 : image.height * image.width;
  Image resized = blank_image(image.channels, height, width, image.floats);
  return mapped(image, std::move(resized), [&]<class T>(const T* from, T* to) {
    for (const Tap& y : taps(image.height, height)) {
      const T* upper = from + y.low * image.width * step;
      const T* lower = from + y.high * image.width * step;
      for (const Tap& x : columns) {
        for (int64_t c = 0; c < image.channels; ++c) {
          const auto along = [&](const T* row) {
            const float left = row[x.low * step + c * plane];
            return left + x.weight * (static_cast<float>(row[x.high * step + c * plane]) - left);
          };
          *to++ = rounded<T>(along(upper) + y.weight * (along(lower) - along(upper)));
        }
      }
    }
  });
}

std::array<uint8_t, 3> colour_of_class(float label) {
  if (label == 0) return {0, 0, 0};
  if (label == 255) return {255, 255, 255};
  const uint64_t bits = mix(bits_as<uint32_t>(label));
  const auto level = [&](int shift) { return static_cast<uint8_t>(40 + (bits >> shift) % 200); };
  return {level(0), level(16), level(32)};
}

}  // namespace mini
