// Every format gives the pixels that it holds, or is refused.
#include <gmock/gmock.h>
#include <png.h>
#include <tiffio.h>
#include <turbojpeg.h>
#include <webp/encode.h>

#include <cmath>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/formats/codecs.h"
#include "tests/support/datasets.h"
#include "tests/support/images.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

using namespace std::string_literals;
using testing::ElementsAre;

using ImageFormats = InFolder;

std::vector<float> values_of(const std::string& file, Colour colour = Colour::colour) {
  const Image image = decode_image(file, colour);
  std::vector<float> values;
  image.visit([&](const auto* first) { values.assign(first, first + image.shape().count()); });
  return values;
}

std::string complaint(const std::string& file) {
  return error_from([&] { decode_image(file, Colour::colour); }).message;
}

std::vector<uint8_t> noise(int count) {
  std::vector<uint8_t> bytes(count);
  for (int i = 0; i < count; ++i) bytes[i] = Random{5}.below(i, 256);
  return bytes;
}

struct TiffForm {
  int bits = 8;
  bool tiled = false;
  bool planes = false;
  int orientation = 1;
};

// RGB. Sample i of the image is i times `step`.
std::string tiff_in(const TiffForm& form, int height, int width, int step) {
  TIFF* tiff = TIFFOpen("a.tif", "w");
  const std::pair<int, int> fields[] = {
      {TIFFTAG_IMAGELENGTH, height},
      {TIFFTAG_IMAGEWIDTH, width},
      {TIFFTAG_BITSPERSAMPLE, form.bits},
      {TIFFTAG_SAMPLESPERPIXEL, 3},
      {TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB},
      {TIFFTAG_ORIENTATION, form.orientation},
      {TIFFTAG_PLANARCONFIG, form.planes ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG},
      {TIFFTAG_COMPRESSION, COMPRESSION_LZW}};
  for (const auto& [tag, value] : fields) TIFFSetField(tiff, tag, value);
  const int wide = form.tiled ? 16 : width;
  TIFFSetField(tiff, form.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, 16);
  if (form.tiled) TIFFSetField(tiff, TIFFTAG_TILEWIDTH, wide);
  const int depth = form.planes ? 1 : 3;
  for (int plane = 0, k = 0; plane < 3 / depth; ++plane) {
    for (int top = 0; top < height; top += 16) {
      for (int left = 0; left < width; left += wide, ++k) {
        std::string bytes;
        for (int i = 0; i < (form.tiled ? 16 : std::min(16, height - top)) * wide * depth; ++i) {
          const int value = (((top + i / depth / wide) * width + left + i / depth % wide) * 3 +
                             plane + i % depth) *
                            step;
          bytes.append(reinterpret_cast<const char*>(&value), form.bits / 8);
        }
        (form.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(tiff, k, bytes.data(),
                                                                    std::ssize(bytes));
      }
    }
  }
  TIFFClose(tiff);
  return read_file("a.tif", "image");
}

TEST_F(ImageFormats, EachGivesTheSamePixelsAndRefusesAFileThatIsCutShort) {
  const std::vector<uint8_t> rgb = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  uint8_t* webp = nullptr;
  const size_t webp_size = WebPEncodeLosslessRGB(rgb.data(), 2, 2, 6, &webp);
  const std::string raw(rgb.begin(), rgb.end());
  const std::string files[] = {
      "P6\n# a comment\n2 2\n255\n" + raw,
      "P3 2 2 255 0 1 2 3 4 5 6 7 8 9 10 11",
      "BM\x46\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\2\0\0\0\1\0\x18\0"s +
          std::string(24, '\0') + "\x08\x07\x06\x0b\x0a\x09\0\0\2\1\0\5\4\3\0\0"s,
      "GIF89a\2\0\2\0\x81\0\0"s + raw + ",\0\0\0\0\2\0\2\0\0\2\3\x44\x34\x05\0;"s,
      std::string(webp, webp + webp_size),
      tiff_in({}, 2, 2, 1)};
  WebPFree(webp);
  for (const std::string& file : files) {
    EXPECT_THAT(values_of(file), ElementsAre(2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9))
        << file.substr(0, 2);
    const size_t kept = file.starts_with("II") ? 20 : file.size() - 5;
    EXPECT_THAT(complaint(file.substr(0, kept)), HasSubstr("cannot be decoded"))
        << file.substr(0, 2);
  }
  EXPECT_THAT(values_of("P4 3 2\n\xa0\x40", Colour::grey), ElementsAre(0, 255, 0, 255, 0, 255));
  EXPECT_THAT(values_of("P1 3 1\n101", Colour::grey), ElementsAre(0, 255, 0));
  EXPECT_THAT(values_of("P2 2 1 15 5 15", Colour::grey), ElementsAre(85, 255));
}

TEST_F(ImageFormats, SixteenBitsKeepEveryLevel) {
  const auto levels = [](std::vector<float> values) {
    for (float& value : values) value = std::round(value * 257);
    return values;
  };
  EXPECT_THAT(
      levels(values_of(png_in({PNG_COLOR_TYPE_GRAY, 16}, 1, 4, {0, 1, 300, 65535}), Colour::grey)),
      ElementsAre(0, 1, 300, 65535));
  EXPECT_THAT(levels(values_of("P5 2 1 65535\n\0\7\x01\x02"s, Colour::grey)), ElementsAre(7, 258));
  for (const TiffForm& form :
       {TiffForm{16}, TiffForm{16, true}, TiffForm{16, false, true}, TiffForm{16, true, true}}) {
    const std::vector<float> all = levels(values_of(tiff_in(form, 19, 21, 7)));
    ASSERT_EQ(all.size(), 19 * 21 * 3);
    for (int i = 0; i < std::ssize(all); ++i)
      ASSERT_EQ(all[i], 7 * (i / 3 * 3 + 2 - i % 3)) << form.tiled << form.planes << i;
  }
  EXPECT_THAT(levels(values_of(tiff_in({.bits = 16, .orientation = 2}, 1, 2, 1))),
              ElementsAre(5, 4, 3, 2, 1, 0));
  const Image wide = resize_image(decode_image("P5 2 1 65535\n\0\0\0\4"s, Colour::grey), 1, 4);
  EXPECT_FLOAT_EQ(static_cast<const float*>(wide.pixels)[1] * 257, 1);
}

TEST_F(ImageFormats, ADrawingInAlphaIsShownOnAGroundAndAPictureUnderAlphaIsKept) {
  const auto grey = [](const std::vector<int>& samples) {
    return values_of(png_in({PNG_COLOR_TYPE_GRAY_ALPHA}, 1, 4, samples), Colour::grey);
  };
  EXPECT_THAT(grey({0, 0, 0, 255, 0, 51, 0, 0}), ElementsAre(255, 0, 204, 255));
  EXPECT_THAT(grey({255, 0, 255, 255, 255, 51, 255, 0}), ElementsAre(0, 255, 51, 0));
  EXPECT_THAT(grey({0, 0, 0, 255, 90, 255, 0, 0}), ElementsAre(255, 0, 90, 255));
  EXPECT_THAT(grey({10, 0, 20, 255, 30, 51, 40, 0}), ElementsAre(10, 20, 30, 40));
}

TEST_F(ImageFormats, AJpegIsRefusedWhenPixelsAreLostAndOnlyThen) {
  for (const int flags : {0, TJFLAG_PROGRESSIVE}) {
    const std::string whole = jpeg_in(TJPF_RGB, flags, 40, 40, noise(4800));
    const size_t scan = whole.find("\xff\xda");
    const size_t end = whole.size() - 2;
    const auto with = [&](size_t at, const std::string& bytes) {
      return std::string(whole).insert(at, bytes);
    };
    for (const std::string& file : {with(scan, "junk"), with(end, std::string(40, '\0')),
                                    whole.substr(0, end), whole + "trailer"})
      EXPECT_EQ(values_of(file), values_of(whole)) << flags;
    const std::vector<uint8_t> foreign = noise(200);
    std::string spliced(foreign.begin(), foreign.end());
    std::erase(spliced, '\xff');
    for (const std::string& file :
         {whole.substr(0, end - 40), with(scan, "ab").substr(0, end - 40), with(end - 300, spliced),
          whole.substr(0, whole.rfind("\xff\xda"))})
      EXPECT_THAT(complaint(file), testing::StartsWith("the JPEG cannot be decoded whole: "))
          << flags;
  }
}

TEST_F(ImageFormats, DamageAnywhereGivesPixelsOrARefusal) {
  const std::string files[] = {tiff_in({16, true}, 5, 5, 9), "P6 2 2 255\n123456789012",
                               jpeg_in(TJPF_RGB, 0, 8, 8, noise(192))};
  int refused = 0;
  for (int i = 0; i < 600; ++i) {
    std::string file = files[i % 3];
    file[Random{1}.below(i, std::ssize(file))] ^= static_cast<char>(1 + Random{2}.below(i, 15));
    const std::string text = error_text([&] { decode_image(file, Colour::colour); });
    refused += text.empty() ? 0 : 1;
    EXPECT_TRUE(text.empty() || text.starts_with("error[record-invalid]")) << text;
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace mini
