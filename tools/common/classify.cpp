#include "tools/common/classify.h"

#include <algorithm>
#include <charconv>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/export/passes.h"
#include "core/model/class_names.h"
#include "core/model/model.h"

namespace mini {
namespace {

constexpr const char* kGiveArrays = "give its inputs as arrays, with --input";

[[noreturn]] void refuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

// The scores that the last Accuracy reads, or else the last loss that wants class scores.
std::string judged_blob(const DeployNet& net) {
  for (const bool loss : {false, true}) {
    for (auto layer = net.layers.rbegin(); layer != net.layers.rend(); ++layer) {
      const LayerTraits traits = layer->source.traits();
      if (traits.scores_classes && traits.is_loss == loss && !layer->source.bottoms.empty())
        return layer->source.bottoms[0];
    }
  }
  return "";
}

// Those scores, after their softmax if they have one. Without them, the last output.
int scores_of(const Net& net, const std::vector<std::string>& outputs, const std::string& judged) {
  std::pair<bool, int> best(false, -1);
  for (const std::string& output : outputs) {
    const int id = net.value_named(output);
    const Node& maker = net.nodes[net.values[id].producer];
    if (maker.spec.traits().picks_classes) {
      best = std::max(best, {false, maker.bottoms[0].id});
    } else {
      best = std::max(best, {output == judged || (maker.spec.traits().gives_probabilities &&
                                                  maker.spec.bottoms[0] == judged),
                             id});
    }
  }
  const Value& scores = net.values[best.second];
  if (scores.shape.rank() >= 2 && scores.shape.count(2) == 1) return best.second;
  refuse(
      cat(scores.name, " has the shape ", scores.shape, ", which is not one score for each class"),
      "write the net's outputs as arrays, with --input and --out");
}

void set_mean(ImageRecipe& recipe, const std::string& given) {
  Transform& transform = recipe.transform;
  transform = {.scale = transform.scale, .crop = transform.crop};
  for (const std::string& word : split(given, ',')) {
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, transform.mean_values.emplace_back()).ptr == end)
      continue;
    transform.mean_values.clear();
    transform.mean_file = given;
    const Shape& shape = (transform.mean_image = transform.read_mean_image())->shape;
    if (shape.rank() != 3 || shape[0] != recipe.usual[0] || shape[1] < recipe.usual[1] ||
        shape[2] < recipe.usual[2])
      refuse(cat("the mean has the shape ", shape, ", and the net's input ", recipe.usual),
             "give the mean that the net was trained with");
    recipe.decoding = {shape[1], shape[2], 0, recipe.decoding.grey, recipe.decoding.rgb};
    return;
  }
  if (transform.mean_values.size() > 1 && std::ssize(transform.mean_values) != recipe.usual[0])
    refuse(cat("--mean has ", transform.mean_values.size(), " numbers, and the net's input ",
               counted(recipe.usual[0], "channel")),
           "give one for each, in the order B, G, R");
}

ImageRecipe recipe_for(const DeployNet& net, const Value& input, bool has_data_layer,
                       const ImageRequest& request) {
  if (input.shape.rank() != 4 || (input.shape[1] != 1 && input.shape[1] != 3)) {
    refuse(cat(input.name, " has the shape ", input.shape,
               ", which is not that of grey or colour images"),
           kGiveArrays);
  }
  const bool known = !net.recipe.inputs.empty();
  const bool told = !request.mean.empty() || request.scale;
  if (has_data_layer && !known)
    refuse("the net does not start with one source of images", kGiveArrays);
  if (has_data_layer && told)
    refuse("this net's data layer has its own mean and scale", "remove --mean and --scale");
  ImageRecipe recipe =
      known ? net.recipe.inputs[0] : ImageRecipe::plain(input.name, input.shape.slice(1));
  if (!recipe.pixels && !told)
    refuse("the net was trained on numbers that are not pixels from 0 to 255", kGiveArrays);
  if (!known && !told && !request.weights.empty())
    log_warning(
        {Code::recipe_differs,
         "The weights do not say how they are fed. If they had a mean or a scale, give --mean and "
         "--scale"});
  if (told && std::exchange(recipe.net_scales, false))
    recipe.transform = {.crop = recipe.transform.crop};
  if (!request.mean.empty()) set_mean(recipe, request.mean);
  if (request.scale) recipe.transform.scale = static_cast<float>(*request.scale);
  return recipe;
}

// A mean image that is larger than the input says that the input is the middle of such an image.
Array middle_of(const Array& image, const Shape& shape) {
  const int64_t height = image.shape[2];
  const int64_t width = image.shape[3];
  Array middle{Shape{1} + shape};
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const int64_t y = row / shape[1] * height + row % shape[1] + (height - shape[1]) / 2;
    const auto first = image.values.begin() + y * width + (width - shape[2]) / 2;
    middle.values.insert(middle.values.end(), first, first + shape[2]);
  }
  return middle;
}

// One, unless a layer fits only the net's own batch size, as a Reshape to fixed sizes does.
int64_t fewest_rows(const Net& net, int scores) {
  const int input = net.inputs()[0];
  try {
    const Net single = net.reshape(net, {{input, net.values[input].shape.with(0, 1)}});
    if (single.values[scores].shape == net.values[scores].shape.with(0, 1)) return 1;
  } catch (const Error&) {
  }
  return net.values[input].shape[0];
}

Array repeated(const Array& image, int64_t rows) {
  Array batch{image.shape.with(0, rows)};
  for (int64_t row = 0; row < rows; ++row)
    batch.values.insert(batch.values.end(), image.values.begin(), image.values.end());
  return batch;
}

}  // namespace

Classified classify(const ImageRequest& request) {
  for (const std::string& file : request.files) require_exists(file, "image");
  DeployNet deploy =
      DeployNet::from(read_prototxt(Prototxt::net, request.model), request.state, request.weights);
  const std::string judged = judged_blob(deploy);
  keep_predictions(deploy, {});
  const bool has_data_layer = std::ranges::any_of(deploy.layers, [](const DeployLayer& layer) {
    return !layer.source.traits().dataset_block.empty();
  });
  replace_data_layers(deploy, {}, false);

  Model model(deploy.prototxt(), {.trained = deploy.trained}, request.weights, request.settings);
  const Net& net = model.net();
  if (request.weights.empty() && !net.params.empty())
    refuse("the net has weights, and no file gives them", "add --weights FILE.caffemodel");
  model.loading().require_complete("give the weights that were trained with this net");
  require_own_turns(deploy);
  if (net.inputs().size() != 1)
    refuse("the net does not start with one source of images", kGiveArrays);
  const Value& input = net.values[net.inputs()[0]];
  const ImageRecipe recipe = recipe_for(deploy, input, has_data_layer, request);
  const int scores = scores_of(net, deploy.outputs, judged);
  const int64_t count = net.values[scores].shape[1];
  Classified result{
      class_names(deploy.recipe, count, request.class_file), {}, deploy.recipe.regression};

  const int64_t rows = fewest_rows(net, scores);
  model.request.kept_values.push_back(scores);
  BatchRunner& runner = model.start();
  for (const std::string& file : request.files) {
    try {
      Array image = recipe.prepare(file);
      if (recipe.transform.mean_image && recipe.transform.crop.size == 0)
        image = middle_of(image, recipe.usual);
      model.evaluate({{input.name, repeated(image, rows)}});
    } catch (Error& error) {
      if (error.layer.empty()) error.where = {file};
      if (!error.layer.empty()) error.because = "the image is " + file;
      throw;
    }
    const Array row = runner.value(scores);
    if (row.shape.count(2) != 1)
      refuse(cat(file, " gives scores of the shape ", row.shape, ", and not one for each class"),
             "scale it to the size of the net's images");
    result.scores.emplace_back(row.values.begin(), row.values.begin() + count);
  }
  return result;
}

}  // namespace mini
