#include "core/data/recipe.h"

#include <algorithm>
#include <filesystem>

#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/formats/codecs.h"

namespace mini {
namespace {

class OneImage : public ImageReader {
 public:
  OneImage(std::string file, Image image, const ImageRecipe& recipe)
      : file_(std::move(file)), image_(std::move(image)) {
    provenance = {.decoding = recipe.decoding, .floats = recipe.floats};
  }

  std::string name() const override { return "the command line"; }
  int64_t size() const override { return 1; }
  std::string key(int64_t /*i*/) const override { return file_; }
  Image read(int64_t /*i*/) const override { return image_; }  // whose pixels stay ours

 private:
  std::string file_;
  Image image_;
};

}  // namespace

ImageRecipe ImageRecipe::plain(const std::string& blob, const Shape& shape) {
  return {blob, shape, {.height = shape[1], .width = shape[2], .grey = shape[0] == 1}};
}

ImageRecipe ImageRecipe::overlaid_with(const LayerSpec& layer) const {
  const std::optional<Options> own = Transform::own_options(layer);
  if (!own) return *this;
  ImageRecipe recipe = *this;
  if (Transform::is_given(layer)) {
    recipe.transform = Transform::from(layer).for_testing();
    recipe.net_scales = false;
    recipe.decoding.rgb = recipe.transform.rgb || (decoding.rgb && !transform.rgb);
    std::error_code ignored;
    Transform& given = recipe.transform;
    if (!given.mean_file.empty()) {
      given.mean_image = std::filesystem::exists(given.mean_file, ignored) ? given.read_mean_image()
                                                                           : transform.mean_image;
    }
  }
  if (own->knows("new_height") && own->integer("new_height") > 0) {
    recipe.decoding.height = own->integer("new_height");
    recipe.decoding.width = own->integer("new_width");
    recipe.decoding.short_side = 0;
  }
  return recipe;
}

ImageRecipe ImageRecipe::fitted_to(const Shape& input) const {
  ImageRecipe recipe = *this;
  recipe.usual = input;
  if (shape().value_or(input) == input) return recipe;
  Crop& crop = recipe.transform.crop;
  if (crop.size > 0 && input[1] == input[2] &&
      (crop.resized ||
       input[1] <= std::max(decoding.short_side, std::min(decoding.height, decoding.width)))) {
    crop.size = input[1];
  } else if (transform.mean_file.empty()) {
    crop = {};
    recipe.decoding = {input[1], input[2], 0, decoding.grey, decoding.rgb, decoding.jpeg_quality};
  }
  return recipe;
}

std::optional<Shape> ImageRecipe::shape() const {
  if (const int64_t side = transform.crop.size; side > 0) return Shape{usual[0], side, side};
  if (decoding.height > 0) return Shape{usual[0], decoding.height, decoding.width};
  return std::nullopt;
}

Image ImageRecipe::as_record(Image image) const {
  image = decoding.resized(std::move(image));
  if (!transform.crop.resized &&
      std::min(image.height, image.width) + 2 * transform.crop.pad < transform.crop.size)
    image = Decoding{.short_side = transform.crop.size}.resized(std::move(image));
  if (decoding.jpeg_quality > 0 && !image.floats)
    image = decode_image(encode_jpeg(image, decoding.jpeg_quality), Colour::as_stored);
  return decoding.rgb ? with_channels_reversed(image) : std::move(image);
}

// The image goes the way of a record: through the converter's steps, and then the data layer's.
Array ImageRecipe::prepare(const std::string& file) const {
  const ImageSource source(std::make_shared<OneImage>(file, as_record(decoding.read(file)), *this),
                           nullptr, {.transform = transform, .unscaled = net_scales});
  Array values = source.values(0);
  values.shape = Shape{1} + values.shape;
  return values;
}

std::string ImageRecipe::steps() const {
  const int64_t channels = usual[0];
  std::vector<std::string> all = {!pixels || (channels != 1 && channels != 3)
                                      ? "take the values as the dataset has them"
                                      : cat("take the pixels as ",
                                            channels == 1  ? "grey"
                                            : decoding.rgb ? "RGB"
                                                           : "BGR",
                                            ", 0 to 255")};
  if (pixels && decoding.height > 0)
    all.push_back(
        cat("resize to height ", decoding.height, " and width ", decoding.width, ", bilinearly"));
  if (pixels && decoding.short_side > 0)
    all.push_back(cat("scale the shorter side to ", decoding.short_side, ", bilinearly"));
  const Crop& crop = transform.crop;
  const bool subtracts = !net_scales && transform.has_mean();
  const auto listed = [](const std::vector<float>& numbers) {
    std::vector<std::string> values(numbers.size());
    std::ranges::transform(numbers, values.begin(), exact);
    return cat('(', join(values), ')');
  };
  const std::string mean =
      transform.mean_file.empty()
          ? listed(transform.mean_values)
          : "the mean image in " + std::filesystem::path(transform.mean_file).filename().string();
  if (subtracts && !crop.resized) all.push_back("subtract " + mean);
  if (crop.pad > 0)
    all.push_back(cat("pad each side by ", crop.pad, " with ",
                      net_scales && transform.has_mean() ? "the mean" : "zeros"));
  if (crop.resized) {
    all.push_back(cat("crop the central square of ", crop.resized->test_side,
                      " times the shorter side, and scale it to ", crop.size, " x ", crop.size));
    if (subtracts)
      all.push_back(cat("subtract ", transform.mean_file.empty() ? "" : "the middle of ", mean));
  } else if (crop.size > 0) {
    all.push_back(cat("crop the central ", crop.size, " x ", crop.size));
  }
  if (!net_scales && transform.scale != 1) all.push_back("multiply by " + exact(transform.scale));
  if (!net_scales && !transform.deviations.empty())
    all.push_back("divide by " + listed(transform.deviations));
  return join(all, "; ");
}

const ImageRecipe* Recipe::input_for(const std::string& blob) const {
  for (const ImageRecipe& input : inputs) {
    if (input.blob == blob || inputs.size() == 1) return &input;
  }
  return nullptr;
}

}  // namespace mini
