#include "tools/predict/fitted_pictures.h"

#include <algorithm>
#include <cmath>

#include "core/formats/codecs.h"

namespace mini {
namespace {

Image middle_of(const Image& image, const Shape& shape) {
  Image middle = blank_image(shape[0], shape[1], shape[2], image.floats);
  middle.interleaved = image.interleaved;
  const Window window{(image.height - shape[1]) / 2, (image.width - shape[2]) / 2, shape[1],
                      shape[2]};
  const std::vector<float> padding(shape[0]);
  image.floats ? copy_pixels(image, window, shape, padding, samples_of<float>(middle))
               : copy_pixels(image, window, shape, padding, samples_of<uint8_t>(middle));
  return middle;
}

Image in_bytes(const Image& image) {
  Image bytes = blank_image(image.channels, image.height, image.width);
  bytes.interleaved = image.interleaved;
  const auto* values = static_cast<const float*>(image.pixels);
  std::transform(values, values + image.shape().count(), samples_of<uint8_t>(bytes), [](float x) {
    return static_cast<uint8_t>(std::lround(std::clamp(x, 0.0F, 255.0F)));
  });
  return bytes;
}

// A mean image that is larger than the input says that the input is the middle of such an image.
bool takes_middle(const ImageRecipe& recipe) {
  return recipe.transform.mean_image && recipe.transform.crop.size == 0;
}

}  // namespace

FittedPictures::FittedPictures(std::shared_ptr<const Pictures> pictures, ImageRecipe recipe,
                               std::optional<int64_t> step)
    : pictures_(std::move(pictures)), recipe_(std::move(recipe)), step_(step) {
  provenance = {.decoding = {.rgb = recipe_.decoding.rgb},
                .floats = recipe_.floats || pictures_->may_hold_floats()};
}

Sampling FittedPictures::sampling() const {
  Sampling sampling{
      .transform = recipe_.transform, .any_size = varies(), .unscaled = recipe_.net_scales};
  sampling.transform.rgb = false;  // read() has seen to that
  if (!takes_middle(recipe_)) return sampling;
  const Array& mean = *recipe_.transform.mean_image;
  const Image middle =
      middle_of({mean.shape[0], mean.shape[1], mean.shape[2], false, true, {}, mean.values.data()},
                recipe_.usual);
  const auto* values = static_cast<const float*>(middle.pixels);
  sampling.transform.mean_image =
      std::make_shared<Array>(Array{recipe_.usual, {values, values + recipe_.usual.count()}});
  return sampling;
}

Image FittedPictures::fitted(int64_t i) const {
  Image image = pictures_->as_record(i, recipe_);
  if (takes_middle(recipe_)) image = middle_of(image, recipe_.usual);
  if (step_) {
    const auto side = [&](int64_t own, int64_t usual) {
      return *step_ == 0 ? usual : own + ((usual - own) % *step_ + *step_) % *step_;
    };
    image =
        Decoding{side(image.height, recipe_.usual[1]), side(image.width, recipe_.usual[2])}.resized(
            std::move(image));
  }
  return image.floats && !provenance.floats ? in_bytes(image) : std::move(image);
}

Image FittedPictures::read(int64_t i) const {
  try {
    return fitted(i);
  } catch (Error& error) {
    error.code = Code::record_invalid;
    pictures_->blame(i, error);
    const std::lock_guard lock(mutex_);
    problems_.emplace(i, error);
  }
  const Decoding& size = recipe_.decoding;
  const bool whole = size.height > 0 && !step_ && !takes_middle(recipe_);
  return blank_image(recipe_.usual[0], std::max(whole ? size.height : 0, recipe_.usual[1]),
                     std::max(whole ? size.width : 0, recipe_.usual[2]));
}

std::optional<Report> FittedPictures::take_problem(int64_t i) {
  const std::lock_guard lock(mutex_);
  auto found = problems_.extract(i);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

}  // namespace mini
