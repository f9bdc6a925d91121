// Images with labels, as rows for the device. The host only picks the crop, since it must copy the
// bytes to pinned memory anyway. Mirror, variation, mean, scale, layout and type are the device's
// work.
#pragma once

#include <memory>

#include "core/data/recipe.h"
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
  virtual std::optional<float> label(int64_t i) const { return read(i).label; }

  Provenance provenance;
};

std::unique_ptr<ImageReader> read_datums(const std::string& database, Colour colour);

// Where mini_data puts the masks or vectors of a database, if that is there; else "".
std::string labels_beside(std::string database);

struct ImageList {
  std::string path;
  std::string root_folder;
  Colour colour = Colour::colour;
  int64_t height = 0;  // 0 keeps each image's size
  int64_t width = 0;
};
std::unique_ptr<ImageReader> read_listed_images(const ImageList& list);

// Records that were made from files, at the size and in the order of channels that a model knows.
// A size that was chosen for them stays.
std::unique_ptr<ImageReader> as_trained(std::unique_ptr<ImageReader> images, Decoding trained);

// Each row starts with this. Its pixels follow, then the values from a label_source, and last a
// Variation if the images are augmented.
struct alignas(16) ImageHeader {
  float label;
  int32_t top;  // of the row's part of the mean
  int32_t left;
  uint8_t mirrored;
  uint8_t interleaved;
};

struct Sampling {
  Transform transform;
  bool any_size = false;  // each record gives its own shape to the net
  RecordOrder order;
  Random random;
  bool needs_label = false;  // the one that each record holds
  bool unscaled = false;     // the net itself subtracts the mean and multiplies
};

class ImageSource : public Source {
 public:
  // The pixels or the labels of a row.
  struct Part {
    Shape shape;
    bool floats = false;

    int64_t bytes() const;
  };

  // `labels` may be null. It holds a mask or a vector for each image, under the same key.
  ImageSource(std::shared_ptr<const ImageReader> images, std::shared_ptr<const ImageReader> labels,
              Sampling sampling);

  // The same dataset, with rows for records of these shapes.
  std::shared_ptr<ImageSource> with_shapes(const std::vector<Shape>& shapes) const;

  // From now on it is cropped and mirrored where `images` is, and so is a mask for those. Gives the
  // options that would have put the two out of step, or nothing if this cannot be done.
  std::optional<std::vector<std::string>> follow_crops(ImageSource& images);

  // Label k becomes labels[k].
  void renumber(std::vector<float> labels) { renumbered_ = std::move(labels); }

  ImageRecipe recipe(const std::string& blob) const;

  Array values(int64_t position) const;  // as the layer's kernel gives them to the net

  const Part& pixels() const { return pixels_; }
  const std::optional<Part>& labels() const { return labels_; }

  // What the kernel does. The mean and the gains are in the net's order of channels.
  bool reverses() const {
    return pixels_.shape[0] == 3 && transform().rgb && !images_->provenance.decoding.rgb;
  }
  const Array& mean() const { return *mean_; }  // [C, 1, 1], or an image
  const std::vector<float>& gains() const { return gains_; }
  bool is_varied() const { return transform().augmentation.any(); }
  bool blends() const { return !is_mask_; }  // neighbouring pixels, when it turns an image
  bool moves_labels() const { return masks_ && transform().augmentation.moves(); }

  const Transform& transform() const { return sampling_.transform; }
  bool is_rgb() const { return images_->provenance.decoding.rgb || reverses(); }

  Array top(int64_t position, int index) const override;
  uint64_t fingerprint(int64_t position) const override;
  std::string name() const override { return images_->name(); }
  int64_t size() const override { return images_->size(); }
  int64_t row_bytes() const override;
  std::string record_at(int64_t position) const override;
  void read(int64_t position, std::byte* row) const override;
  bool varies() const override { return sampling_.any_size; }
  ShapedRow read_shaped(int64_t position) const override;
  bool is_costly() const override { return decodes_ || Source::is_costly(); }

 private:
  int64_t own_index(int64_t position) const override {
    return sampling_.order.record(position, size());
  }
  bool shuffles() const override { return sampling_.order.shuffle || sampling_.order.skip > 0; }

  void take_sizes_from_first_record();
  float label_of(std::optional<float> stored) const;
  void prepare_mean();
  void require_fit(const Image& image) const;
  Image read_labels(int64_t record, const Shape& image) const;
  std::vector<ImageHeader> row_at(int64_t position) const;
  Variation variation_in(const std::vector<ImageHeader>& row) const;
  Array mask(int64_t position) const;
  void write_row(const Image& image, int64_t position, std::byte* row) const;

  std::shared_ptr<const ImageReader> images_;
  std::shared_ptr<const ImageReader> label_records_;
  Sampling sampling_;
  Shape whole_;
  Part pixels_;
  std::optional<Part> labels_;
  bool masks_ = false;    // the labels are cropped and mirrored with their images
  bool is_mask_ = false;  // for the images of another layer
  bool decodes_ = false;
  std::shared_ptr<const Array> mean_;
  std::vector<float> gains_;
  std::vector<float> padding_;
  std::vector<float> renumbered_;
};

}  // namespace mini
