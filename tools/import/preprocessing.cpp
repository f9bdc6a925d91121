#include "tools/import/preprocessing.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/text.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// (scale * pixel - mean) / deviation, of the central square or else of the whole image.
struct Steps {
  std::vector<float> mean = {0}, deviation = {1};
  double scale = 1.0 / 255;
  bool rgb = true;
  std::optional<float> central_share;  // of the shorter side
};

// Model hubs keep ONNX files in a folder of that name.
std::string beside(const std::string& model, const char* name) {
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code absent;
  if (fs::exists(folder / name, absent)) return fs::path(model).replace_filename(name);
  return folder.filename() == "onnx" && fs::exists(folder.parent_path() / name, absent)
             ? folder.parent_path() / name
             : "";
}

template <class Read>
void read_config(const std::string& path, const Read& read) {
  if (path.empty()) return;
  try {
    read(json::parse(read_text(path, "configuration")));
  } catch (const json::exception& error) {
    refuse_file(path, cat(path, " cannot be read: ", error.what()),
                "fetch it again, or remove it and give --mean and --std");
  }
}

std::vector<float> numbers_of(const json& value) {
  return value.is_array() ? value.get<std::vector<float>>() : std::vector{value.get<float>()};
}

float side_of(const json& size) {
  if (size.is_number()) return size.get<float>();
  return size.at(size.contains("shortest_edge") ? "shortest_edge" : "height").get<float>();
}

Steps of_transformers(const json& config) {
  Steps steps;
  if (config.value("do_normalize", config.contains("image_mean")))
    steps = {numbers_of(config.at("image_mean")), numbers_of(config.at("image_std"))};
  steps.scale = config.value("do_rescale", true) ? config.value("rescale_factor", steps.scale) : 1;
  steps.rgb = !config.value("do_flip_channel_order", false);
  constexpr float kLargestCropped = 384;  // from which on its ConvNeXt processor stretches
  if (config.value("do_center_crop", false)) {
    steps.central_share = side_of(config.at("crop_size")) / side_of(config.at("size"));
  } else if (config.contains("crop_pct") && config["crop_pct"].is_number() &&
             side_of(config.at("size")) < kLargestCropped) {
    steps.central_share = config["crop_pct"].get<float>();
  }
  return steps;
}

std::optional<Steps> of_timm(const json& config) {
  const json& own = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  if (!own.contains("mean")) return std::nullopt;
  Steps steps{numbers_of(own["mean"]), numbers_of(own.at("std"))};
  if (own.value("crop_mode", "center") == "center")
    steps.central_share = own.value("crop_pct", 0.875F);
  return steps;
}

std::vector<float> flag_numbers(const Words& words, const char* flag) {
  std::vector<float> numbers;
  for (const std::string& word : words) {
    const char* end = word.data() + word.size();
    if (word.empty() || std::from_chars(word.data(), end, numbers.emplace_back()).ptr != end)
      usage_error(cat(flag, " cannot hold \"", word, '"'),
                  "give a number, or one for each channel");
  }
  return numbers;
}

void apply(const PreprocessingFlags& flags, std::optional<Steps>& steps) {
  if (flags.rgb && flags.bgr) usage_error("--rgb and --bgr are both given", "keep one");
  if (!flags.mean.empty() || !flags.deviation.empty() || flags.scale) {
    if (!flags.scale && (flags.mean.empty() || flags.deviation.empty()))
      usage_error("only one of --mean and --std is given", "give both, or --scale too");
    Steps given{.central_share = steps ? steps->central_share : 0.875F};
    if (!flags.mean.empty()) given.mean = flag_numbers(flags.mean, "--mean");
    if (!flags.deviation.empty()) given.deviation = flag_numbers(flags.deviation, "--std");
    const bool in_bytes =
        std::max(std::ranges::max(given.mean), std::ranges::max(given.deviation)) > 1;
    given.scale = flags.scale.value_or(in_bytes ? 1 : given.scale);
    steps = given;
  }
  if (steps && (flags.rgb || flags.bgr)) steps->rgb = flags.rgb;
}

ImageRecipe recipe_of(const Steps& steps, const std::string& input, const Shape& shape) {
  const auto fits = [&](const std::vector<float>& values, float least) {
    return (values.size() == 1 || std::ssize(values) == shape[1]) &&
           std::ranges::all_of(values, [&](float x) { return x > least && is_finite(x); });
  };
  if (!fits(steps.mean, -INFINITY) || !fits(steps.deviation, 0) ||
      !fits({static_cast<float>(steps.scale)}, 0) || !fits({steps.central_share.value_or(1)}, 0)) {
    usage_error(
        cat("the mean, the deviation or the scale does not fit the input ", shape),
        "give --mean and --std one number, or one for each channel, with deviations above 0");
  }
  ImageRecipe recipe = ImageRecipe::plain(input, shape.slice(1));
  Transform& transform = recipe.transform;
  for (const float mean : steps.mean)
    transform.mean_values.push_back(static_cast<float>(mean / steps.scale));
  for (const float deviation : steps.deviation)
    transform.deviations.push_back(static_cast<float>(deviation / steps.scale));
  recipe.decoding.rgb = transform.rgb = steps.rgb && shape[1] == 3;
  if (steps.central_share && shape[2] == shape[3]) {
    recipe.decoding.height = recipe.decoding.width = 0;
    transform.crop = {.size = shape[2],
                      .resized = Crop::Resized{1, 1, 1, std::min(*steps.central_share, 1.0F)}};
  }
  return recipe;
}

}  // namespace

Recipe published_recipe(const std::string& model, const std::string& input, const Shape& shape,
                        const PreprocessingFlags& flags) {
  Recipe recipe;
  std::optional<Steps> steps;
  read_config(beside(model, "config.json"), [&](const json& config) {
    steps = of_timm(config);
    const json labels = config.value("id2label", json::object());
    while (labels.contains(cat(recipe.classes.size())))
      recipe.classes.push_back(labels[cat(recipe.classes.size())]);
  });
  const bool takes_images = shape.rank() == 4 && (shape[1] == 1 || shape[1] == 3);
  if (takes_images)
    read_config(beside(model, "preprocessor_config.json"),
                [&](const json& config) { steps = of_transformers(config); });
  if (!takes_images) steps.reset();
  apply(flags, steps);
  if (steps && !takes_images)
    usage_error("the model does not take one batch of grey or colour images",
                "remove --mean, --std and --scale");
  if (steps) recipe.inputs = {recipe_of(*steps, input, shape)};
  return recipe;
}

}  // namespace mini
