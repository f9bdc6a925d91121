#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <memory>

// libjpeg needs the standard headers first, and its own in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/base/text.h"
#include "core/formats/codecs.h"
#include "core/formats/exif.h"

namespace mini {
namespace {

// libjpeg reports by longjmp.
struct Reporter : jpeg_error_mgr {
  Reporter() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr codec) {
      std::longjmp(static_cast<Reporter*>(codec->err)->back, 1);
    };
  }

  // Gives libjpeg's complaint, or "". `calls` must hold nothing that has a destructor.
  template <class Codec, class Calls>
  std::string attempt(Codec& codec, const Calls& calls) {
    if (setjmp(back) == 0) {
      calls();
      return "";
    }
    std::array<char, JMSG_LENGTH_MAX> text{};
    format_message(reinterpret_cast<j_common_ptr>(&codec), text.data());
    return text.data();
  }

  std::jmp_buf back{};
};

class JpegDecoder {
 public:
  explicit JpegDecoder(std::string_view file) : file_(file) {
    codec_.err = &reporter_;
    codec_.client_data = this;
    reporter_.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0 && static_cast<JpegDecoder*>(codec->client_data)->has_lost_pixels())
        codec->err->error_exit(codec);
    };
    progress_.progress_monitor = [](j_common_ptr codec) {
      constexpr int kMostScans = 500;  // each may cost a pass over the image
      if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans)
        ERREXIT1(codec, JERR_BAD_SCAN_SCRIPT, kMostScans);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&codec_); }

  // CMYK has four channels.
  Image decode(bool grey, const Wanted& wanted, bool known_good) {
    guarded([&] {
      jpeg_create_decompress(&codec_);
      codec_.progress = &progress_;
      jpeg_mem_src(&codec_, reinterpret_cast<const JOCTET*>(file_.data()), file_.size());
      jpeg_read_header(&codec_, TRUE);
    });
    const int channels = codec_.num_components == 4           ? 4
                         : grey || codec_.num_components == 1 ? 1
                                                              : 3;
    codec_.out_color_space = channels == 4 ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    Image image = blank_image(channels, codec_.image_height, codec_.image_width);
    const Region whole{0, image.height, 0, image.width};
    const Region region = wanted ? wanted(image.height, image.width) : whole;
    guarded([&] {
      jpeg_start_decompress(&codec_);
      // If some coefficients never come, libjpeg guesses them from the blocks that it decodes.
      read_region(is_in_last_scan() ? region : whole, image);
      if (known_good) return;
      // Skipped rows have their codes read, which shows any damage, but only if a row follows them.
      read_rows(codec_.output_height - 1, codec_.output_height, image);
      jpeg_finish_decompress(&codec_);
    });
    return image;
  }

 private:
  void read_region(const Region& region, Image& image) {
    constexpr int64_t kMargin = 8;  // at the edge of a crop, chroma is upsampled in another way
    const auto inside = [](int64_t x, int64_t low, int64_t high) {
      return static_cast<JDIMENSION>(std::clamp(x, low, high));
    };
    left_ = inside(std::min(region.left, image.width) - kMargin, 0, image.width);
    JDIMENSION width =
        inside(std::max<int64_t>(region.right, 0) + kMargin, left_ + 1, image.width) - left_;
    jpeg_crop_scanline(&codec_, &left_, &width);
    // At least one row is read, since libjpeg loses its place if one skip follows another.
    const JDIMENSION top = inside(region.top, 0, image.height - 1);
    read_rows(top, inside(region.bottom, top + 1, image.height), image);
  }

  void read_rows(JDIMENSION first, JDIMENSION end, Image& image) {
    if (codec_.output_scanline < first)
      jpeg_skip_scanlines(&codec_, first - codec_.output_scanline);
    while (codec_.output_scanline < end) {
      JSAMPROW row =
          &image.storage[(codec_.output_scanline * image.width + left_) * image.channels];
      jpeg_read_scanlines(&codec_, &row, 1);
    }
  }

  template <class Calls>
  void guarded(const Calls& calls) {
    if (const std::string reason = reporter_.attempt(codec_, calls); !reason.empty())
      refuse_image("the JPEG cannot be decoded whole: " + reason);
  }

  // libjpeg only warns of that, and paints them grey.
  bool has_lost_pixels() {
    switch (reporter_.msg_code) {
      case JWRN_NOT_SEQUENTIAL:  // Samsung's phones write zeros in the scan's header
      case JWRN_JFIF_MAJOR:
      case JWRN_ADOBE_XFORM: return false;
      case JWRN_EXTRANEOUS_DATA: return codec_.input_scan_number > 0 && !skipped_padding();
      case JWRN_JPEG_EOF: return !is_in_last_scan();  // if that is cut short, it warns again
      default: return true;
    }
  }

  // Damage inside a scan makes it end early, and what is left of it looks random.
  bool skipped_padding() const {
    std::string_view before = file_.substr(0, file_.size() - codec_.src->bytes_in_buffer);
    before = before.substr(0, before.find_last_not_of('\xff') + 1);
    const size_t count = std::max(reporter_.msg_parm.i[0], 2);
    return before.size() >= count &&
           before.find_first_not_of(before.back(), before.size() - count) == std::string_view::npos;
  }

  bool is_in_last_scan() {
    if (codec_.input_scan_number == 0 || codec_.arith_code != 0 || codec_.output_width == 0)
      return false;
    if (codec_.coef_bits == nullptr) return codec_.comps_in_scan == codec_.num_components;
    return std::all_of(
        codec_.coef_bits, codec_.coef_bits + codec_.num_components,
        [](const auto& bits) { return std::count(bits, bits + DCTSIZE2, 0) == DCTSIZE2; });
  }

  std::string_view file_;
  JDIMENSION left_ = 0;  // the first column that is decoded
  Reporter reporter_;
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct codec_{};
};

// JPEGs store CMYK inverted, so each colour is its channel times the fourth.
Image from_cmyk(const Image& from) {
  Image bgr = blank_image(3, from.height, from.width);
  for (int64_t i = 0; i < from.height * from.width; ++i) {
    const uint8_t* p = &from.storage[4 * i];
    for (int c = 0; c < 3; ++c)
      bgr.storage[3 * i + c] = static_cast<uint8_t>((p[2 - c] * p[3] + 127) / 255);
  }
  return bgr;
}

}  // namespace

Image decode_jpeg_part(std::string_view file, bool grey, const Wanted& wanted, bool known_good) {
  Image image = JpegDecoder(file).decode(grey, wanted, known_good);
  return image.channels == 4 ? from_cmyk(image) : std::move(image);
}

Decoded decode_jpeg(std::string_view file, bool grey) {
  return {decode_jpeg_part(file, grey, {}, false), orientation_in(exif_of_jpeg(file))};
}

std::string encode_jpeg(const Image& image, int quality) {
  Reporter reporter;
  jpeg_compress_struct codec{};
  codec.err = &reporter;
  JOCTET* bytes = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): the library's type
  const std::string reason = reporter.attempt(codec, [&] {
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &bytes, &size);
    codec.image_height = image.height;
    codec.image_width = image.width;
    codec.input_components = static_cast<int>(image.channels);
    codec.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, quality, TRUE);
    jpeg_start_compress(&codec, TRUE);
    for (int64_t y = 0; y < image.height; ++y) {
      auto* row = const_cast<JSAMPROW>(&image.storage[y * image.width * image.channels]);
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  jpeg_destroy_compress(&codec);
  const std::unique_ptr<JOCTET, decltype(&std::free)> owned(bytes, std::free);
  if (reason.empty()) return {bytes, bytes + size};
  refuse_image("the image cannot be stored as a JPEG: " + reason,
               "give a smaller --size, or leave out --jpeg");
}

}  // namespace mini
