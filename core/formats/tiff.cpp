#include <sys/mman.h>
#include <tiffio.h>

#include <array>
#include <memory>
#include <mutex>

#include "core/base/descriptor.h"
#include "core/base/error.h"
#include "core/base/portable.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"

namespace mini {
namespace {

thread_local std::string complaint;

class TiffDecoder {
 public:
  explicit TiffDecoder(std::string_view file) {
    static std::once_flag once;
    std::call_once(once, [] {
      TIFFSetWarningHandler(nullptr);
      TIFFSetErrorHandler([](const char* /*module*/, const char* format, va_list arguments) {
        std::array<char, 256> text{};
        std::vsnprintf(text.data(), text.size(), format, arguments);
        complaint = text.data();
      });
    });
    const Descriptor memory(memfd_create("tiff", MFD_CLOEXEC));
    MINI_CHECK(memory.write_all(file) && lseek(memory, 0, SEEK_SET) == 0);
    const int copy = dup(memory);
    tiff_.reset(TIFFFdOpen(copy, "", "r"));
    if (!tiff_) close(copy);
    require(tiff_ != nullptr);
  }

  Decoded decode() {
    height_ = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    width_ = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    require_image_size(height_, width_);
    const int bits = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    if (bits > 16 || field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
      refuse_image(cat("the TIFF holds signed or fractional numbers, or has more than 16 bits"),
                   "save its values as an array, for mini_data npy");
    }
    const int photometric = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    const int channels = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const bool plain = photometric == PHOTOMETRIC_MINISBLACK
                           ? channels <= 2
                           : photometric == PHOTOMETRIC_RGB && (channels == 3 || channels == 4);
    if (!plain && (bits == 16 || (channels > 2 && photometric <= PHOTOMETRIC_RGB))) {
      refuse_image(cat("the TIFF has ", counted(channels, "channel"), " of ", bits,
                       " bits, which are neither grey levels nor RGB"),
                   "save its values as an array, for mini_data npy");
    }
    const int orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    Image image = plain && bits == 16  ? as_stored<uint16_t, float>(channels)
                  : plain && bits == 8 ? as_stored<uint8_t, uint8_t>(channels)
                                       : as_rgba(orientation);
    swap_red_and_blue(image);
    return {std::move(image), orientation};
  }

 private:
  static void require(bool done) {
    if (!done) refuse_image("the TIFF cannot be decoded whole: " + complaint);
  }

  template <class T>
  T field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  // Palettes, bilevel scans, YCbCr and CMYK. Asking for the file's own orientation turns nothing.
  Image as_rgba(int orientation) {
    std::vector<uint32_t> pixels(height_ * width_);
    require(TIFFReadRGBAImageOriented(tiff_.get(), width_, height_, pixels.data(), orientation,
                                      1) != 0);
    Image image = blank_image(3, height_, width_);
    uint8_t* to = image.storage.data();
    for (const uint32_t pixel : pixels) {
      for (const uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)})
        *to++ = level;
    }
    return image;
  }

  // A strip is a tile as wide as the image.
  template <class From, class To>
  Image as_stored(int channels) {
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const int64_t wide = tiled ? field<uint32_t>(TIFFTAG_TILEWIDTH) : width_;
    const int64_t high = tiled ? field<uint32_t>(TIFFTAG_TILELENGTH)
                               : std::min<int64_t>(field<uint32_t>(TIFFTAG_ROWSPERSTRIP), height_);
    require(wide > 0 && high > 0);
    require_image_size(high, wide);
    const int depth = field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : channels;
    constexpr bool kDeep = sizeof(From) > 1;
    Image image = blank_image(channels, height_, width_, kDeep);
    std::vector<From> tile(high * wide * depth);
    const auto bytes = static_cast<tmsize_t>(tile.size() * sizeof(From));
    const int64_t across = ceil_div(width_, wide);
    const int64_t in_plane = across * ceil_div(height_, high);
    for (int64_t k = 0; k < in_plane * channels / depth; ++k) {
      require((tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, k, tile.data(), bytes) >
              0);
      const int64_t top = k % in_plane / across * high;
      const int64_t left = k % across * wide;
      for (int64_t y = 0; y < std::min(high, height_ - top); ++y) {
        To* row = samples_of<To>(image) + ((top + y) * width_ + left) * channels + k / in_plane;
        for (int64_t i = 0; i < std::min(wide, width_ - left) * depth; ++i) {
          const From level = tile[y * wide * depth + i];
          row[i * (channels / depth)] = static_cast<To>(kDeep ? level / kLevelsOf16Bits : level);
        }
      }
    }
    return image;
  }

  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  int64_t height_ = 0;
  int64_t width_ = 0;
};

}  // namespace

Decoded decode_tiff(std::string_view file) { return TiffDecoder(file).decode(); }

}  // namespace mini
