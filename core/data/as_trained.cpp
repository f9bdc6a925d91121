#include "core/data/image_source.h"

namespace mini {
namespace {

class AsTrained : public ImageReader {
 public:
  AsTrained(std::unique_ptr<ImageReader> images, const Decoding& trained)
      : images_(std::move(images)), trained_(trained) {
    provenance = images_->provenance;
    if (provenance.decoding.resizes()) trained_ = {.rgb = trained.rgb};
    if (trained_.resizes()) {
      provenance.decoding = trained_;
      provenance.one_size = trained_.height > 0;
    }
    provenance.decoding.rgb = trained.rgb;
  }

  std::string name() const override { return images_->name(); }
  int64_t size() const override { return images_->size(); }
  std::string key(int64_t i) const override { return images_->key(i); }

  Image read(int64_t i) const override {
    Image image = trained_.resized(images_->read(i));
    return trained_.rgb ? with_channels_reversed(image) : std::move(image);
  }

 private:
  std::unique_ptr<ImageReader> images_;
  Decoding trained_;
};

}  // namespace

std::unique_ptr<ImageReader> as_trained(std::unique_ptr<ImageReader> images, Decoding trained) {
  if (!images->provenance.from_files) return images;
  return std::make_unique<AsTrained>(std::move(images), trained);
}

}  // namespace mini
