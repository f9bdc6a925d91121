#include "core/data/image_source.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {
namespace {

template <class From, class To>
void copy_crop(const Image& image, const ImageHeader& at, int64_t height, int64_t width, To* to) {
  const auto* from = static_cast<const From*>(image.pixels);
  if (height == image.height && width == image.width) {
    std::copy_n(from, image.channels * height * width, to);
    return;
  }
  const int64_t planes = image.interleaved ? 1 : image.channels;
  const int64_t depth = image.channels / planes;
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t y = 0; y < height; ++y) {
      to = std::copy_n(from + ((plane * image.height + at.top + y) * image.width + at.left) * depth,
                       width * depth, to);
    }
  }
}

}  // namespace

ImageSource::ImageSource(std::unique_ptr<ImageReader> reader, const Sampling& sampling)
    : reader_(std::move(reader)), sampling_(sampling) {
  try {
    const Image first = reader_->read(0);
    whole_ = first.shape();
    cropped_ = sampling.crop > 0 ? Shape{first.channels, sampling.crop, sampling.crop} : whole_;
    floats_ = first.floats;
    decodes_ = first.interleaved;
    if (sampling.crop > std::min(first.height, first.width)) {
      throw Error({.code = Code::shape_mismatch,
                   .message = cat("crop_size is ", sampling.crop, ", and the images are ",
                                  first.height, 'x', first.width),
                   .help = cat("lower crop_size to ", std::min(first.height, first.width),
                               " or less, or use larger images"),
                   .expected_shape = cropped_.dims(),
                   .actual_shape = whole_.dims()});
    }
  } catch (Error& error) {
    error.source = reader_->name();
    error.record = reader_->key(0);
    throw;
  }
}

int64_t ImageSource::row_bytes() const {
  constexpr auto kHeader = static_cast<int64_t>(sizeof(ImageHeader));
  return kHeader + round_up(cropped_.count() * (floats_ ? 4 : 1), kHeader);
}

std::string ImageSource::record_at(int64_t position) const {
  return reader_->key(sampling_.order.record(position, size()));
}

void ImageSource::require_fit(const Image& image) const {
  const bool any_size = sampling_.crop > 0 && !sampling_.one_size;
  const bool fits = any_size ? std::min(image.height, image.width) >= sampling_.crop
                             : image.height == whole_[1] && image.width == whole_[2];
  if (!fits || image.channels != whole_[0]) {
    const Shape& expected = any_size ? cropped_ : whole_;
    throw Error(
        {.code = Code::record_invalid,
         .message = cat("the record has the shape ", image.shape(), ", and its batch needs ",
                        any_size ? "at least " : "", expected),
         .help = fits ? "give every record the same channels; force_color converts encoded images"
                      : "resize the images to one size: in a list, with new_height and new_width",
         .expected_shape = expected.dims(),
         .actual_shape = image.shape().dims()});
  }
  if (image.floats && !floats_) {
    throw Error({.code = Code::record_invalid,
                 .message = "the record holds floats, and the dataset's first holds bytes",
                 .help = "store every record in the same way"});
  }
}

void ImageSource::read(int64_t position, std::byte* row) const {
  const Image image = reader_->read(sampling_.order.record(position, size()));
  require_fit(image);
  const int64_t height = cropped_[1];
  const int64_t width = cropped_[2];
  const Random draws = sampling_.random.fork(position);
  const auto offset = [&](int draw, int64_t slack) {
    return static_cast<int32_t>(sampling_.random_crop ? draws.below(draw, slack + 1) : slack / 2);
  };
  const auto* header = new (row)
      ImageHeader{.label = image.label,
                  .top = offset(0, image.height - height),
                  .left = offset(1, image.width - width),
                  .mirrored = static_cast<uint8_t>(sampling_.mirror ? draws.below(2, 2) : 0),
                  .interleaved = static_cast<uint8_t>(image.interleaved)};
  std::byte* pixels = row + sizeof(ImageHeader);
  if (!floats_)
    return copy_crop<uint8_t>(image, *header, height, width, reinterpret_cast<uint8_t*>(pixels));
  auto* reals = reinterpret_cast<float*>(pixels);
  image.floats ? copy_crop<float>(image, *header, height, width, reals)
               : copy_crop<uint8_t>(image, *header, height, width, reals);
}

}  // namespace mini
