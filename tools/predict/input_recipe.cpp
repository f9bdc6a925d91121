#include "tools/predict/input_recipe.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/base/log.h"
#include "core/base/text.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

// Nothing, unless all of the words are numbers.
std::vector<float> numbers_in(const std::string& list) {
  std::vector<float> numbers;
  for (const std::string& word : split(list, ',')) {
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, numbers.emplace_back()).ptr != end) return {};
  }
  return numbers;
}

void set_mean(ImageRecipe& recipe, const std::string& given) {
  Transform& transform = recipe.transform;
  transform = {.scale = transform.scale,
               .crop = transform.crop,
               .deviations = transform.deviations,
               .rgb = transform.rgb};
  transform.mean_values = numbers_in(given);
  if (transform.mean_values.empty()) {
    transform.mean_file = given;
    const Shape& shape = (transform.mean_image = transform.read_mean_image())->shape;
    if (shape.rank() != 3 || shape[0] != recipe.usual[0] || shape[1] < recipe.usual[1] ||
        shape[2] < recipe.usual[2])
      usage_error(cat("the mean has the shape ", shape, ", and the net's input ", recipe.usual),
                  "give the mean that the net was trained with");
    recipe.decoding = {shape[1], shape[2], 0, recipe.decoding.grey, recipe.decoding.rgb};
    return;
  }
  if (transform.mean_values.size() > 1 && std::ssize(transform.mean_values) != recipe.usual[0])
    usage_error(
        cat("--mean has ", transform.mean_values.size(), " numbers, and the net's input ",
            counted(recipe.usual[0], "channel")),
        cat("give one for each, in the order ", recipe.decoding.rgb ? "R, G, B" : "B, G, R"));
}

}  // namespace

ImageRecipe recipe_for(const DeployNet& net, const Value& input, bool has_data_layer,
                       bool has_files, const PredictionRequest& request) {
  if (input.shape.rank() != 4 || (has_files && input.shape[1] != 1 && input.shape[1] != 3)) {
    usage_error(cat(input.name, " has the shape ", input.shape,
                    ", which is not that of grey or colour images"),
                kGiveArrays);
  }
  const bool known = !net.recipe.inputs.empty();
  const bool told = request.tells_recipe();
  if (has_data_layer && !known)
    usage_error("the net does not start with one source of images", kGiveArrays);
  if (has_data_layer && told)
    usage_error("this net's data layer has its own mean and scale",
                "remove --mean, --scale, --std and --rgb");
  ImageRecipe recipe =
      known ? net.recipe.inputs[0] : ImageRecipe::plain(input.name, input.shape.slice(1));
  if (has_files && !recipe.pixels && !told)
    usage_error("the net was trained on numbers that are not pixels from 0 to 255", kGiveArrays);
  if (!known && !told && !request.weights.empty())
    log_warning(
        {Code::recipe_differs,
         "The weights do not say how they are fed. If they had a mean or a scale, give --mean and "
         "--scale"});
  if (told && std::exchange(recipe.net_scales, false))
    recipe.transform = {.crop = recipe.transform.crop};
  if (request.rgb) recipe.decoding.rgb = recipe.transform.rgb = true;
  if (!request.deviation.empty()) {
    const std::vector<float>& deviations = recipe.transform.deviations =
        numbers_in(request.deviation);
    if (deviations.empty() ||
        !std::ranges::all_of(deviations, [](float x) { return x > 0 && is_finite(x); }))
      usage_error(cat("--std cannot be \"", request.deviation, '"'),
                  "give a number above 0, or one for each channel");
  }
  if (!request.mean.empty()) set_mean(recipe, request.mean);
  if (request.scale) recipe.transform.scale = static_cast<float>(*request.scale);
  return recipe;
}

ImageRecipe uncropped(ImageRecipe recipe) {
  const Crop crop = std::exchange(recipe.transform.crop, {});
  Decoding& decoding = recipe.decoding;
  if (crop.resized) {
    decoding.height = decoding.width = 0;
    decoding.short_side = std::lround(static_cast<float>(crop.size) / crop.resized->test_side);
  }
  Transform& transform = recipe.transform;
  if (!transform.mean_image || (!crop.resized && transform.mean_image->shape == recipe.usual))
    return recipe;

  // A mean image fits one size, so its mean for each channel stands in.
  const Array mean = *std::exchange(transform.mean_image, nullptr);
  const int64_t area = mean.shape.count(1);
  transform.mean_file.clear();
  for (auto plane = mean.values.begin(); plane != mean.values.end(); plane += area)
    transform.mean_values.push_back(
        static_cast<float>(std::accumulate(plane, plane + area, 0.0) / static_cast<double>(area)));
  return recipe;
}

}  // namespace mini
