#include "core/data/image_source.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/data/part_reader.h"

namespace mini {
namespace {

constexpr auto kHeaderBytes = static_cast<int64_t>(sizeof(ImageHeader));

void require_storable(const Image& record, const ImageSource::Part& part) {
  if (!record.floats || part.floats) return;
  throw Error(
      {.code = Code::record_invalid,
       .message = "the record holds floats, and the dataset's first holds bytes",
       .help = record.interleaved
                   ? "it has 16 bits: put such an image first, or convert the images with mini_data"
                   : "store every record in the same way"});
}

bool can_be_cut(const Crop& crop, int64_t height, int64_t width) {
  return crop.resized || std::min(height, width) + 2 * crop.pad >= crop.size;
}

template <class Body>
void with_elements(const ImageSource::Part& part, std::byte* data, const Body& body) {
  part.floats ? body(reinterpret_cast<float*>(data)) : body(reinterpret_cast<uint8_t*>(data));
}

}  // namespace

int64_t ImageSource::Part::bytes() const {
  return round_up(shape.count() * (floats ? 4 : 1), kHeaderBytes);
}

ImageSource::ImageSource(std::shared_ptr<const ImageReader> images,
                         std::shared_ptr<const ImageReader> labels, Sampling sampling)
    : images_(std::move(images)),
      label_records_(std::move(labels)),
      sampling_(std::move(sampling)) {
  if (label_records_ && label_records_->size() != size()) {
    throw Error({.code = Code::config_invalid,
                 .message = cat(name(), " has ", counted(size(), "record"), ", and ",
                                label_records_->name(), " has ", label_records_->size()),
                 .help = "give the two datasets that one run of mini_data made"});
  }
  try {
    take_sizes_from_first_record();
  } catch (Error& error) {
    error.source = images_->name();
    error.record = images_->key(0);
    throw;
  }
  prepare_mean();
}

void ImageSource::take_sizes_from_first_record() {
  const Crop& crop = sampling_.transform.crop;
  const Image first = images_->read(0);
  whole_ = first.shape();
  pixels_ = {crop.size > 0 ? Shape{first.channels, crop.size, crop.size} : whole_,
             first.floats || images_->provenance.floats};
  decodes_ = first.interleaved || crop.resized;
  const int64_t largest = std::min(first.height, first.width) + 2 * crop.pad;
  if (crop.size > largest && (!crop.resized || !sampling_.transform.mean_file.empty())) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("crop_size is ", crop.size, ", and the images are ", first.height,
                                'x', first.width),
                 .help = cat("lower crop_size to ", largest, " or less, or use larger images"),
                 .expected_shape = pixels_.shape.dims(),
                 .actual_shape = whole_.dims()});
  }
  const Augmentation& augmentation = sampling_.transform.augmentation;
  if (first.channels != 3 && augmentation.saturation + augmentation.hue > 0) {
    throw Error({.code = Code::config_invalid,
                 .message = cat("color_jitter has a saturation or a hue, and the images have ",
                                counted(first.channels, "channel")),
                 .help = "keep brightness and contrast alone"});
  }
  label_of(first.label);
  if (!label_records_) return;
  const Image label = label_records_->read(0);
  masks_ = label.height * label.width > 1 && label.shape().slice(1) == whole_.slice(1);
  labels_ = {masks_ ? pixels_.shape.with(0, label.channels) : label.shape(), label.floats};
  if (masks_ || label.height * label.width == 1) return;
  if (crop.size == 0 && crop.pad == 0 && !sampling_.transform.mirror && !augmentation.moves())
    return;
  throw Error({.code = Code::shape_mismatch,
               .message = cat("the image has the shape ", whole_, " and its labels ", label.shape(),
                              ", so they cannot be cropped or mirrored together"),
               .help = "give each mask the size of its image"});
}

// Padding holds the mean, so that the net sees zeros there.
void ImageSource::prepare_mean() {
  Array mean = sampling_.transform.mean_for(whole_);
  const int64_t pad = sampling_.transform.crop.pad;
  padding_ = mean.shape.count(1) == 1 ? mean.values : std::vector<float>(whole_[0]);
  if (reverses()) std::ranges::reverse(padding_);
  gains_ = sampling_.transform.gains_for(whole_[0]);
  if (sampling_.unscaled) {
    mean = Array::zeros({whole_[0], 1, 1});
    gains_.assign(whole_[0], 1);
  }
  if (pad > 0 && mean.shape.count(1) > 1) {
    Array padded = Array::zeros({whole_[0], whole_[1] + 2 * pad, whole_[2] + 2 * pad});
    const Image image{.channels = whole_[0],
                      .height = whole_[1],
                      .width = whole_[2],
                      .floats = true,
                      .pixels = mean.values.data()};
    copy_pixels(image, {-pad, -pad, padded.shape[1], padded.shape[2]}, padded.shape, padding_,
                padded.values.data());
    mean = std::move(padded);
  }
  mean_ = std::make_shared<Array>(std::move(mean));
}

std::shared_ptr<ImageSource> ImageSource::with_shapes(const std::vector<Shape>& shapes) const {
  auto copy = std::make_shared<ImageSource>(*this);
  copy->pixels_.shape = shapes[0];
  if (labels_) copy->labels_->shape = shapes[1];
  return copy;
}

float ImageSource::label_of(std::optional<float> stored) const {
  if (stored) {
    const bool known = *stored >= 0 && *stored < static_cast<float>(renumbered_.size());
    return known ? renumbered_[static_cast<size_t>(*stored)] : *stored;
  }
  if (!sampling_.needs_label) return 0;
  throw Error({.code = Code::record_invalid,
               .message = "the layer has a top for labels, and no label was written to this record",
               .help = "give each record its label, name a label_source, or remove that top"});
}

std::optional<std::vector<std::string>> ImageSource::follow_crops(ImageSource& images) {
  Transform& own = sampling_.transform;
  Transform& other = images.sampling_.transform;
  sampling_.random = images.sampling_.random;
  const bool same_size = whole_.slice(1) == images.whole_.slice(1);
  const bool is_map = whole_[1] > 1 && whole_[1] * images.whole_[2] == whole_[2] * images.whole_[1];
  std::vector<std::string> options;
  if (!is_map && !same_size) return options;
  own.mirror = other.mirror = own.mirror || other.mirror;
  if (own.mirror) options.emplace_back("mirror");
  for (const auto field : {&Augmentation::degrees, &Augmentation::scale})
    own.augmentation.*field = other.augmentation.*field =
                                  std::max(own.augmentation.*field, other.augmentation.*field);
  if (own.augmentation.moves()) options.emplace_back("random_rotation or random_scale");
  is_mask_ = whole_[0] == 1;
  const auto moves = [](const Crop& crop) {
    return crop.random && (crop.size > 0 || crop.pad > 0);
  };
  if (!moves(own.crop) && !moves(other.crop)) return options;
  options.emplace_back("crop_size");
  return same_size && own.crop == other.crop ? std::optional(options) : std::nullopt;
}

// What a dataset does not say of itself is taken from a few records.
ImageRecipe ImageSource::recipe(const std::string& blob) const {
  const Provenance& known = images_->provenance;
  ImageRecipe recipe{blob, pixels_.shape, known.decoding, sampling_.transform.for_testing(),
                     pixels_.floats};
  if (!recipe.transform.mean_file.empty())
    recipe.transform.mean_image = std::make_shared<Array>(recipe.transform.mean_for(whole_));
  recipe.decoding.grey = whole_[0] == 1;
  recipe.decoding.rgb = is_rgb();

  constexpr int64_t kSample = 16;
  const int64_t shorter = std::min(whole_[1], whole_[2]);
  const int64_t sample = known.from_files && (known.one_size || known.decoding.resizes())
                             ? 0
                             : std::min(kSample, size());
  bool one_size = true;
  bool one_side = !known.from_files;
  for (int64_t k = 0; k < sample; ++k) {
    try {
      const Image image = images_->read(k * size() / sample);
      one_size &= image.shape() == whole_;
      one_side &= std::min(image.height, image.width) == shorter;
      if (!image.floats || image.interleaved || known.from_files) continue;
      recipe.pixels &= std::ranges::all_of(
          std::span(static_cast<const float*>(image.pixels), image.shape().count()),
          [](float x) { return x >= 0 && x <= 255 && x == std::trunc(x); });
    } catch (const Error&) {  // it is reported in its turn
    }
  }
  const bool fixed =
      !recipe.transform.mean_file.empty() || (recipe.transform.crop.size == 0 && !varies());
  const bool free = known.decoding.short_side > 0 && recipe.transform.crop.size > 0;
  one_size = known.one_size.value_or(one_size);
  if (fixed || (one_size && !free)) {
    recipe.decoding.height = whole_[1];
    recipe.decoding.width = whole_[2];
    recipe.decoding.short_side = 0;
  } else if (one_side && !one_size) {
    recipe.decoding.short_side = shorter;
  }
  return recipe;
}

std::vector<ImageHeader> ImageSource::row_at(int64_t position) const {
  std::vector<ImageHeader> row(row_bytes() / kHeaderBytes);
  read(position, reinterpret_cast<std::byte*>(row.data()));
  return row;
}

Variation ImageSource::variation_in(const std::vector<ImageHeader>& row) const {
  return is_varied() ? reinterpret_cast<const Variation*>(row.data() + row.size())[-1]
                     : Variation{};
}

Array ImageSource::values(int64_t position) const {
  std::vector<ImageHeader> row = row_at(position);
  const ImageHeader& header = row[0];
  const Variation variation = variation_in(row);
  const int64_t channels = pixels_.shape[0];
  const int64_t height = pixels_.shape[1];
  const int64_t width = pixels_.shape[2];
  const Shape& means = mean_->shape;
  const auto unmirrored = [&](int64_t x) { return header.mirrored != 0 ? width - 1 - x : x; };
  Array array = Array::zeros(pixels_.shape);
  with_elements(pixels_, reinterpret_cast<std::byte*>(row.data() + 1), [&](const auto* pixels) {
    const auto read = [&](int64_t c, int64_t y, int64_t x) -> float {
      const int64_t pixel = y * width + unmirrored(x);
      return pixels[header.interleaved != 0 ? pixel * channels + c : c * height * width + pixel];
    };
    for (int64_t i = 0; i < height * width; ++i) {
      const int64_t y = i / width;
      const int64_t x = i % width;
      const auto give = [&](int64_t stored, float value) {
        const int64_t c = reverses() ? channels - 1 - stored : stored;
        const int64_t at = means[1] * means[2] == 1 ? c
                                                    : (c * means[1] + header.top + y) * means[2] +
                                                          header.left + unmirrored(x);
        array.values[c * height * width + i] = (value - mean_->values[at]) * gains_[c];
      };
      if (variation.erases(y, x)) continue;
      if (is_varied())
        variation.pixel(variation.source(y, x, height, width), blends(), channels, read, give);
      for (int64_t c = 0; !is_varied() && c < channels; ++c) give(c, read(c, y, x));
    }
  });
  return array;
}

Array ImageSource::mask(int64_t position) const {
  std::vector<ImageHeader> row = row_at(position);
  const Variation variation = variation_in(row);
  const Shape& shape = labels_->shape;
  const int64_t area = shape.count(1);
  Array mask = Array::zeros(shape);
  with_elements(
      *labels_, reinterpret_cast<std::byte*>(row.data() + 1) + pixels_.bytes(),
      [&](const auto* from) {
        std::copy_n(from, mask.values.size(), mask.values.data());
        for (int64_t i = 0; moves_labels() && i < std::ssize(mask.values); ++i) {
          const Variation::Place at =
              variation.source(i % area / shape[2], i % shape[2], shape[1], shape[2]);
          mask.values[i] =
              from[i - i % area + Variation::nearest(at.y) * shape[2] + Variation::nearest(at.x)];
        }
      });
  return mask;
}

Array ImageSource::top(int64_t position, int index) const {
  if (index > 0 && !labels_) return {{}, {label_of(images_->label(index_at(position)))}};
  if (index > 0 && !masks_) {
    const Image labels = label_records_->read(index_at(position));
    Array array = Array::zeros(labels.shape());
    labels.visit(
        [&](const auto* from) { std::copy_n(from, array.values.size(), array.values.data()); });
    return array;
  }
  const std::shared_ptr<ImageSource> sized =
      varies() ? with_shapes(read_shaped(position).shapes) : nullptr;
  const ImageSource& source = sized ? *sized : *this;
  return index == 0 ? source.values(position) : source.mask(position);
}

uint64_t ImageSource::fingerprint(int64_t position) const {
  const Image image = images_->read(index_at(position));
  return std::hash<std::string_view>{}(
      {static_cast<const char*>(image.pixels),
       static_cast<size_t>(image.shape().count() * (image.floats ? 4 : 1))});
}

int64_t ImageSource::row_bytes() const {
  return kHeaderBytes + pixels_.bytes() + (labels_ ? labels_->bytes() : 0) +
         (is_varied() ? int64_t{sizeof(Variation)} : 0);
}

std::string ImageSource::record_at(int64_t position) const {
  return images_->key(index_at(position));
}

void ImageSource::require_fit(const Image& image) const {
  const Crop& crop = sampling_.transform.crop;
  const bool cropped = crop.size > 0 && sampling_.transform.mean_file.empty();
  const bool fits = cropped ? can_be_cut(crop, image.height, image.width)
                            : varies() || image.shape().slice(1) == whole_.slice(1);
  if (!fits || image.channels != whole_[0]) {
    const Shape& expected = cropped ? pixels_.shape : whole_;
    throw Error(
        {.code = Code::record_invalid,
         .message = cat("the record has the shape ", image.shape(), ", and its batch needs ",
                        cropped ? "at least " : "", expected),
         .help = fits ? "give every record the same channels; force_color converts encoded images"
                      : "resize the images to one size: in a list, with new_height and new_width",
         .expected_shape = expected.dims(),
         .actual_shape = image.shape().dims()});
  }
  require_storable(image, pixels_);
}

Image ImageSource::read_labels(int64_t record, const Shape& image) const {
  const std::string help = "give the two datasets that one run of mini_data made";
  if (const std::string key = label_records_->key(record); key != images_->key(record)) {
    throw Error(
        {.code = Code::record_invalid,
         .message = cat("the record's place in ", label_records_->name(), " holds \"", key, '"'),
         .help = help});
  }
  Image labels = label_records_->read(record);
  const Shape expected = masks_ ? image.with(0, labels_->shape[0]) : labels_->shape;
  if (labels.shape() != expected) {
    throw Error({.code = Code::record_invalid,
                 .message = cat("the record's labels in ", label_records_->name(),
                                " have the shape ", labels.shape(), ", and should have ", expected),
                 .help = masks_ ? "give each mask the size of its image" : help,
                 .expected_shape = expected.dims(),
                 .actual_shape = labels.shape().dims()});
  }
  require_storable(labels, *labels_);
  return labels;
}

void ImageSource::write_row(const Image& image, int64_t position, std::byte* row) const {
  const Crop& crop = sampling_.transform.crop;
  const Shape whole = image.shape();
  const Random draws = sampling_.random.fork(wrapped(position));
  const Window window = crop.window(whole, draws);
  const bool mirrored = sampling_.transform.mirror && draws.below(2, 2) != 0;
  // A scaled window has no part of the mean image of its own, and takes the middle.
  const auto in_mean = [&](int64_t start, int axis) {
    return static_cast<int32_t>(crop.resized ? (whole[axis] - crop.size) / 2 : start + crop.pad);
  };
  new (row) ImageHeader{.label = label_of(image.label),
                        .top = in_mean(window.top, 1),
                        .left = in_mean(window.left, 2),
                        .mirrored = static_cast<uint8_t>(mirrored),
                        .interleaved = static_cast<uint8_t>(image.interleaved)};
  std::byte* const end = row + row_bytes();
  row += kHeaderBytes;
  with_elements(pixels_, row,
                [&](auto* out) { copy_pixels(image, window, pixels_.shape, padding_, out); });
  if (is_varied()) {
    const Shape& shape = pixels_.shape;
    const Image cropped{shape[0], shape[1], shape[2], image.interleaved, pixels_.floats, {}, row};
    new (end - sizeof(Variation)) Variation(transform().augmentation.draw(
        draws.fork("variation"), cropped, images_->provenance.decoding.rgb));
  }
  if (!labels_) return;
  row += pixels_.bytes();
  // This read ends the life of the image's pixels.
  const Image labels = read_labels(index_at(position), whole);
  with_elements(*labels_, row, [&](auto* out) {
    copy_mask(labels, masks_ ? window : Window{0, 0, labels.height, labels.width}, labels_->shape,
              masks_ && mirrored, crop.pad_label, out);
  });
}

void ImageSource::read(int64_t position, std::byte* row) const {
  const Crop& crop = sampling_.transform.crop;
  const auto wanted = [&](int64_t height, int64_t width) -> Region {
    if (!can_be_cut(crop, height, width)) return {};  // it is refused below
    const Window w = crop.window({1, height, width}, sampling_.random.fork(wrapped(position)));
    return {w.top, w.top + w.height, w.left, w.left + w.width};
  };
  const auto* parts = dynamic_cast<const PartReader*>(images_.get());
  const int64_t record = index_at(position);
  const Image image = parts != nullptr ? parts->read_part(record, wanted) : images_->read(record);
  require_fit(image);
  write_row(image, position, row);
}

ShapedRow ImageSource::read_shaped(int64_t position) const {
  const Image image = images_->read(index_at(position));
  require_fit(image);
  ShapedRow row{{image.shape()}};
  if (labels_)
    row.shapes.push_back(masks_ ? image.shape().with(0, labels_->shape[0]) : labels_->shape);
  const std::shared_ptr<ImageSource> sized = with_shapes(row.shapes);
  row.bytes.resize(sized->row_bytes());
  sized->write_row(image, position, row.bytes.data());
  return row;
}

}  // namespace mini
