#include <turbojpeg.h>

#include <memory>

#include "core/base/text.h"
#include "core/data/codecs.h"
#include "core/data/exif.h"

namespace mini {
namespace {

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

Image decode_jpeg(std::string_view file, Colour colour) {
  // One for each file: after a damaged header, a decoder would refuse the next file too.
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  // libjpeg calls a truncated file a warning, and paints the rest grey. Padding between segments
  // is the one warning that loses no pixel.
  const auto check = [&](int status) {
    const std::string_view reason = status == 0 ? "" : tjGetErrorStr2(decoder.get());
    const bool harmless = tjGetErrorCode(decoder.get()) == TJERR_WARNING &&
                          reason.find("extraneous bytes") != std::string_view::npos;
    if (status != 0 && !harmless) refuse_image(cat("the JPEG cannot be decoded whole: ", reason));
  };
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int space = 0;
  const int header =
      tjDecompressHeader3(decoder.get(), bytes, file.size(), &width, &height, &subsampling, &space);
  if (width < 1 || height < 1) {
    check(header);
    refuse_image("the JPEG holds no image");
  }
  const bool cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
  const bool grey = colour == Colour::grey || (colour == Colour::as_stored && space == TJCS_GRAY);
  Image image = blank_image(cmyk ? 4 : grey ? 1 : 3, height, width);
  check(tjDecompress2(decoder.get(), bytes, file.size(), image.storage.data(), width, 0, height,
                      cmyk   ? TJPF_CMYK
                      : grey ? TJPF_GRAY
                             : TJPF_BGR,
                      TJFLAG_LIMITSCANS));
  if (cmyk) image = grey ? to_grey(from_cmyk(image)) : from_cmyk(image);
  if (colour == Colour::as_stored) return image;
  return upright(std::move(image), exif_of_jpeg(file));
}

std::string encode_jpeg(const Image& image, int quality) {
  const std::unique_ptr<void, decltype(&tjDestroy)> encoder(tjInitCompress(), tjDestroy);
  const bool grey = image.channels == 1;
  unsigned char* bytes = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): the library's type
  const int status = tjCompress2(encoder.get(), image.storage.data(), static_cast<int>(image.width),
                                 0, static_cast<int>(image.height), grey ? TJPF_GRAY : TJPF_BGR,
                                 &bytes, &size, grey ? TJSAMP_GRAY : TJSAMP_420, quality, 0);
  const std::unique_ptr<unsigned char, decltype(&tjFree)> owned(bytes, tjFree);
  if (status == 0) return {bytes, bytes + size};
  refuse_image(cat("the image cannot be stored as a JPEG: ", tjGetErrorStr2(encoder.get())),
               "give a smaller --size, or leave out --jpeg");
}

}  // namespace mini
