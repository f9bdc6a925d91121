#include "tests/support/images.h"

#include <png.h>
#include <turbojpeg.h>

#include "core/base/error.h"
#include "core/data/image_source.h"

namespace mini {

std::string png_in(const PngForm& form, int height, int width, const std::vector<int>& samples) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp self, png_bytep bytes, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(self))->append(bytes, bytes + count);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, width, height, form.bits, form.type, form.interlaced ? 1 : 0, 0, 0);
  if (form.type == PNG_COLOR_TYPE_PALETTE) {
    std::vector<png_color> palette;
    for (int k = 0; k < 1 << form.bits; ++k) {
      const auto grey = static_cast<png_byte>(255 - k);
      palette.push_back({grey, grey, grey});
    }
    png_set_PLTE(png, info, palette.data(), static_cast<int>(palette.size()));
  }
  std::vector<png_byte> exif(form.exif.begin(), form.exif.end());
  if (!exif.empty()) png_set_eXIf_1(png, info, exif.size(), exif.data());
  std::vector<png_byte> bytes;
  for (const int sample : samples) {
    if (form.bits == 16) bytes.push_back(sample >> 8);
    bytes.push_back(sample & 255);
  }
  std::vector<png_bytep> rows;
  for (int y = 0; y < height; ++y) rows.push_back(&bytes[y * (bytes.size() / height)]);
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_PACKING, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string jpeg_in(int format, int flags, int height, int width,
                    const std::vector<uint8_t>& samples) {
  tjhandle encoder = tjInitCompress();
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  MINI_CHECK(tjCompress2(encoder, samples.data(), width, 0, height, format, &bytes, &size,
                         format == TJPF_GRAY ? TJSAMP_GRAY : TJSAMP_444, 100, flags) == 0);
  std::string file(bytes, bytes + size);
  tjFree(bytes);
  tjDestroy(encoder);
  return file;
}

std::string exif_block(int orientation, bool big_endian) {
  std::string block = big_endian ? "MM" : "II";
  for (const auto& [value, size] : {std::pair{42, 2},
                                    {8, 4},
                                    {1, 2},
                                    {0x112, 2},
                                    {3, 2},
                                    {1, 4},
                                    {orientation, 2},
                                    {0, 2},
                                    {0, 4}}) {
    for (int k = 0; k < size; ++k)
      block += static_cast<char>(value >> 8 * (big_endian ? size - 1 - k : k));
  }
  return block;
}

std::vector<std::pair<std::string, Planes>> records_in(const std::string& database) {
  const std::unique_ptr<ImageReader> reader = read_datums(database, Colour::as_stored);
  std::vector<std::pair<std::string, Planes>> records;
  for (int64_t i = 0; i < reader->size(); ++i)
    records.emplace_back(reader->key(i), Planes::of(reader->read(i)));
  return records;
}

std::map<std::string, Planes> records_by_name(const std::string& database) {
  std::map<std::string, Planes> records;
  for (const auto& [key, record] : records_in(database))
    records[key.substr(key.find('_') + 1)] = record;
  return records;
}

}  // namespace mini
