// Decoding a part of a JPEG gives the pixels and the refusals that decoding all of it gives.
#include <gmock/gmock.h>
#include <jpeglib.h>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/datum.h"
#include "core/data/part_reader.h"
#include "core/formats/codecs.h"
#include "core/formats/database.h"
#include "tests/support/images.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using ImageParts = InFolder;

class Dice {
 public:
  explicit Dice(int seed) : random_(Random{}.fork(seed)) {}
  int below(int64_t end) { return static_cast<int>(random_.below(count_++, end)); }

 private:
  Random random_;
  int count_ = 0;
};

// Noise, in any colour space, sampling, order of scans, coding and orientation.
std::string any_jpeg(Dice& dice, int least_side = 1) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct codec{};
  codec.err = jpeg_std_error(&errors);
  jpeg_create_compress(&codec);
  JOCTET* bytes = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): the library's type
  jpeg_mem_dest(&codec, &bytes, &size);
  codec.image_height = least_side + dice.below(100);
  codec.image_width = least_side + dice.below(100);
  const int channels = codec.input_components = std::array{1, 3, 3, 4}[dice.below(4)];
  codec.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&codec);
  if (channels == 4 && dice.below(2) == 0) jpeg_set_colorspace(&codec, JCS_YCCK);
  jpeg_set_quality(&codec, 20 + dice.below(80), TRUE);
  constexpr std::array<std::pair<int, int>, 8> kSamplings{
      {{1, 1}, {2, 2}, {2, 2}, {2, 1}, {1, 2}, {4, 1}, {1, 4}, {3, 1}}};
  std::tie(codec.comp_info[0].h_samp_factor, codec.comp_info[0].v_samp_factor) =
      kSamplings[dice.below(kSamplings.size())];
  if (codec.jpeg_color_space == JCS_YCCK) {
    codec.comp_info[3].h_samp_factor = codec.comp_info[0].h_samp_factor;
    codec.comp_info[3].v_samp_factor = codec.comp_info[0].v_samp_factor;
  }
  codec.restart_interval = dice.below(4) == 0 ? 1 + dice.below(9) : 0;
  codec.arith_code = dice.below(10) == 0 ? TRUE : FALSE;
  const std::array<jpeg_scan_info, 4> one_each{
      {{1, {0}, 0, 63}, {1, {1}, 0, 63}, {1, {2}, 0, 63}, {1, {3}, 0, 63}}};
  const int scans = dice.below(8);
  if (scans < 3) jpeg_simple_progression(&codec);
  if (scans == 0) codec.num_scans = 1 + dice.below(codec.num_scans);
  if (scans == 3) {
    codec.scan_info = one_each.data();
    codec.num_scans = channels;
  }
  jpeg_start_compress(&codec, TRUE);
  const std::string exif = std::string("Exif\0\0", 6) + exif_block(dice.below(10), true);
  jpeg_write_marker(&codec, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                    exif.size());
  std::vector<JSAMPLE> samples(size_t{codec.image_width} * channels);
  for (JSAMPROW row = samples.data(); codec.next_scanline < codec.image_height;) {
    for (JSAMPLE& sample : samples) sample = dice.below(256);
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  jpeg_destroy_compress(&codec);
  const std::unique_ptr<JOCTET, decltype(&std::free)> owned(bytes, std::free);
  return {bytes, bytes + size};
}

// It may be empty, or lie outside the image.
Region any_region(Dice& dice, int64_t height, int64_t width) {
  const int64_t top = dice.below(height + 20) - 10;
  const int64_t left = dice.below(width + 20) - 10;
  return {top, top + dice.below(height + 11 - top), left, left + dice.below(width + 11 - left)};
}

std::string pixels_in(const Image& image, const Region& region) {
  const int64_t left = std::clamp<int64_t>(region.left, 0, image.width);
  const int64_t right = std::clamp<int64_t>(region.right, 0, image.width);
  std::string pixels;
  for (int64_t y = std::max<int64_t>(region.top, 0); y < std::min(region.bottom, image.height); ++y)
    pixels.append(
        static_cast<const char*>(image.pixels) + (y * image.width + left) * image.channels,
        (right - left) * image.channels);
  return pixels;
}

// Gives whether the file is refused.
bool expect_parts_like_the_whole(const std::string& file, Dice& dice) {
  const auto colour = static_cast<Colour>(dice.below(3));
  Image whole;
  const std::string refusal = error_text([&] { whole = decode_image(file, colour); });
  for (int i = 0; i < 6; ++i) {
    Region region;
    const Wanted wanted = [&](int64_t height, int64_t width) {
      return region = any_region(dice, height, width);
    };
    Image part;
    const bool known_good = refusal.empty() && i % 2 == 0;
    EXPECT_EQ(error_text([&] { part = decode_part(file, colour, wanted, known_good); }), refusal);
    EXPECT_EQ(part.shape(), whole.shape());
    EXPECT_TRUE(pixels_in(part, region) == pixels_in(whole, region));
  }
  return !refusal.empty();
}

TEST_F(ImageParts, APartHasThePixelsOfTheWhole) {
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    EXPECT_FALSE(expect_parts_like_the_whole(any_jpeg(dice), dice));
  }
}

TEST_F(ImageParts, DamageIsRefusedWhereverThePartLies) {
  int refused = 0;
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::string file = any_jpeg(dice);
    const size_t scan = file.find("\xff\xda");
    const size_t at = scan + dice.below(static_cast<int64_t>(file.size() - scan));
    switch (seed % 4) {
      case 0: file.resize(at); break;
      case 1: file.resize(file.size() - 1 - dice.below(8)); break;
      case 2: file.erase(at, 1 + dice.below(100)); break;
      default: file[at] = static_cast<char>(dice.below(256));
    }
    refused += expect_parts_like_the_whole(file, dice) ? 1 : 0;
  }
  EXPECT_GT(refused, 500);
}

TEST_F(ImageParts, AFileThatIsCutShortBetweenEpochsIsRefused) {
  Image image = blank_image(3, 96, 64);
  for (size_t i = 0; i < image.storage.size(); ++i) image.storage[i] = static_cast<uint8_t>(i * i);
  const std::string file = encode_jpeg(image, 90);
  write_file("a.jpg", file);
  write_file("list", "a.jpg 0\n");
  const std::unique_ptr<ImageReader> reader = read_listed_images({"list"});
  const auto read_corner = [&] {
    dynamic_cast<const PartReader&>(*reader).read_part(0, [](int64_t, int64_t) {
      return Region{0, 8, 0, 8};
    });
  };
  for (int epoch = 0; epoch < 2; ++epoch) read_corner();
  write_file("a.jpg", file.substr(0, file.size() - 200));
  for (int epoch = 0; epoch < 2; ++epoch)
    EXPECT_EQ(error_from(read_corner).code, Code::record_invalid);
}

// A reader that cannot be asked for a part.
class WholeImages : public ImageReader {
 public:
  explicit WholeImages(std::shared_ptr<const ImageReader> images) : images_(std::move(images)) {}
  std::string name() const override { return images_->name(); }
  int64_t size() const override { return images_->size(); }
  std::string key(int64_t i) const override { return images_->key(i); }
  Image read(int64_t i) const override { return images_->read(i); }

 private:
  std::shared_ptr<const ImageReader> images_;
};

TEST_F(ImageParts, ASourceGivesTheRowsThatWholeImagesGive) {
  Dice dice(0);
  LmdbWriter writer("lmdb");
  std::string list;
  for (int i = 10; i < 50; ++i) {
    const std::string file = any_jpeg(dice, i == 10 ? 40 : 1);  // later ones may be too small
    writer.append(cat(i), to_encoded_datum(file, 0));
    write_file(cat(i, ".jpg"), file);
    list += cat(i, ".jpg 0\n");
  }
  writer.finish();
  write_file("list", list);
  const std::shared_ptr<const ImageReader> readers[] = {
      read_datums("lmdb", Colour::colour), read_listed_images({"list"}),
      read_listed_images({.path = "list", .height = 45, .width = 50})};
  const Crop::Resized resized{0.08, 1, 1.5, 0.5};
  for (const Crop& crop :
       {Crop{.size = 24, .resized = resized, .random = true}, Crop{.size = 24, .resized = resized},
        Crop{.size = 24, .random = true}, Crop{.size = 8, .pad = 20, .random = true}}) {
    Sampling sampling;
    sampling.transform.crop = crop;
    for (const auto& reader : readers) {
      const ImageSource parts(reader, nullptr, sampling);
      const ImageSource wholes(std::make_shared<WholeImages>(reader), nullptr, sampling);
      for (int position = 0; position < 80; ++position) {
        Array got;
        Array expected;
        ASSERT_EQ(error_text([&] { got = parts.values(position); }),
                  error_text([&] { expected = wholes.values(position); }));
        ASSERT_EQ(got.values, expected.values) << position;
      }
    }
  }
}

}  // namespace
}  // namespace mini
