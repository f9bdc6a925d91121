// Images with labels, as rows for the device. The host only picks the crop, since it must copy the
// bytes to pinned memory anyway. Mirror, mean, scale, layout and type are the device's work.
#pragma once

#include <memory>

#include "core/data/image.h"
#include "core/data/record_order.h"
#include "core/data/source.h"

namespace mini {

class ImageReader {
 public:
  virtual ~ImageReader() = default;
  virtual std::string name() const = 0;
  virtual int64_t size() const = 0;
  virtual std::string key(int64_t i) const = 0;
  virtual Image read(int64_t i) const = 0;  // safe from several threads
};

std::unique_ptr<ImageReader> read_datums(const std::string& database, Colour colour);

struct ImageList {
  std::string path;
  std::string root_folder;
  Colour colour = Colour::colour;
  int64_t height = 0;  // 0 keeps each image's size
  int64_t width = 0;
};
std::unique_ptr<ImageReader> read_listed_images(const ImageList& list);

// Each row starts with this; its pixels follow.
struct alignas(16) ImageHeader {
  float label;
  int32_t top;  // of the crop, to find its part of the mean
  int32_t left;
  uint8_t mirrored;
  uint8_t interleaved;
};

struct Sampling {
  int64_t crop = 0;
  bool random_crop = false;  // otherwise central
  bool mirror = false;
  bool one_size = false;  // even with a crop, as a mean image demands
  RecordOrder order;
  Random random;
};

class ImageSource : public Source {
 public:
  ImageSource(std::unique_ptr<ImageReader> reader, const Sampling& sampling);

  const Shape& whole_shape() const { return whole_; }  // of the first record
  const Shape& shape() const { return cropped_; }
  bool has_floats() const { return floats_; }

  std::string name() const override { return reader_->name(); }
  int64_t size() const override { return reader_->size(); }
  int64_t row_bytes() const override;
  std::string record_at(int64_t position) const override;
  void read(int64_t position, std::byte* row) const override;
  bool is_costly() const override { return decodes_ || Source::is_costly(); }

 private:
  void require_fit(const Image& image) const;

  std::unique_ptr<ImageReader> reader_;
  Sampling sampling_;
  Shape whole_;
  Shape cropped_;
  bool floats_ = false;
  bool decodes_ = false;
};

}  // namespace mini
