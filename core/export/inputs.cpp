// Data layers become inputs. What they did to a record is then the caller's work, or new layers'.
#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/export/passes.h"
#include "core/net/registry.h"

namespace mini {
namespace {

using InputShapes = std::map<std::string, Shape>;

bool is_constant(const DeployLayer& layer) {
  const auto test = layer.source.traits().is_constant;
  return test != nullptr && test(layer.options);
}

bool is_source(const DeployLayer& layer) {
  return layer.bottoms.empty() && !layer.source.traits().learnt;
}

// Sets the layer up alone, which reads a dataset's first record.
Node opened(LayerSpec spec, const InputShapes& given) {
  const LayerType& type = find_layer_type(spec.type);
  spec.silenced_tops.insert(spec.tops.begin(), spec.tops.end());  // only their shapes are needed
  Node node{.spec = spec, .type = &type, .layer = type.make()};
  for (const std::string& top : spec.tops)
    node.given_shapes.push_back(given.contains(top) ? std::optional(given.at(top)) : std::nullopt);
  node.set_up();
  return node;
}

// What a layer's options alone say of its images. `shape` is the input's, if that is given.
std::optional<ImageRecipe> recipe_from_options(const LayerSpec& spec,
                                               const std::optional<Shape>& shape) {
  const Options own = *Transform::own_options(spec);
  const Transform transform = Transform::from(spec);
  int64_t channels = own.knows("is_color") ? (own.flag("is_color") ? 3 : 1) : 0;
  if (transform.mean_values.size() > 1) channels = std::ssize(transform.mean_values);
  if (spec.traits().channels > 0) channels = spec.traits().channels;
  if (transform.colour == Colour::colour) channels = 3;
  if (transform.colour == Colour::grey) channels = 1;
  if (shape && shape->rank() == 4) channels = (*shape)[1];
  ImageRecipe recipe = ImageRecipe::plain(spec.tops[0], {channels, 0, 0}).overlaid_with(spec);
  if (channels == 0 || (!shape && !recipe.shape())) return std::nullopt;
  return recipe;
}

struct Input {
  Shape shape;
  std::optional<ImageRecipe> recipe;
};

// The weights are asked first, so that no dataset need be at hand, and the options last.
Input input_for(const LayerSpec& spec, size_t top, const InputShapes& given,
                const Recipe& trained) {
  const std::string& name = spec.tops[top];
  const std::optional<Options> own = top == 0 ? Transform::own_options(spec) : std::nullopt;
  std::optional<Shape> shape = given.contains(name) ? std::optional(given.at(name)) : std::nullopt;
  const ImageRecipe* known = trained.input_for(name);
  std::optional<ImageRecipe> recipe;
  if (own && known != nullptr && known->blob == name) recipe = known->overlaid_with(spec);
  try {
    if (!recipe && (own || !shape)) {
      const Node node = opened(spec, own ? InputShapes() : given);
      if (!shape) shape = node.tops[top].shape;
      const auto* images = dynamic_cast<const ImageSource*>(node.source.get());
      if (own && images != nullptr) recipe = images->recipe(name);
    }
  } catch (Error& error) {
    spec.blame(error);
    if (error.code != Code::file_missing && error.code != Code::unknown_layer) throw;
    if (own) recipe = recipe_from_options(spec, shape);
    error.help = cat("only the shape of ", name, " is needed: mini_export takes it as --shape ",
                     name, "=N,C,H,W");
    if (!recipe && !shape) throw;
  }
  if (!shape) shape = Shape{own->integer("batch_size")} + recipe->shape().value_or(recipe->usual);
  if (!own && known != nullptr && shape->rank() == 4 && (*shape)[1] == known->usual[0])
    recipe = *known;
  if (!recipe || shape->rank() != 4) return {*shape};
  recipe->blob = name;
  return {*shape, recipe->fitted_to(shape->slice(1))};
}

// [C] or, from a file, [C, H, W], cropped as the test phase crops an image.
Array mean_for(const Transform& images, const LayerSpec& spec, const Shape& input) {
  const auto refuse = [&](const Shape& mean) {
    Report report{.code = Code::shape_mismatch,
                  .message = cat("a mean of shape ", mean, " does not fit the input ", input),
                  .help = "correct --shape, or leave out --raw-inputs and subtract the mean first"};
    spec.blame(report);
    throw Error(report);
  };
  Array mean = images.mean_file.empty()
                   ? Array{{std::ssize(images.mean_values)}, images.mean_values}
                   : *(images.mean_image ? images.mean_image : images.read_mean_image());
  if (images.mean_file.empty()) {
    if (mean.values.size() == 1) mean = {{input[1]}, std::vector(input[1], mean.values[0])};
    if (mean.shape[0] != input[1]) refuse(mean.shape);
    return mean;
  }
  const Shape& whole = mean.shape;
  if (whole.rank() != 3 || whole[0] != input[1] || whole[1] < input[2] || whole[2] < input[3])
    refuse(whole);
  const int64_t top = (whole[1] - input[2]) / 2;
  const int64_t left = (whole[2] - input[3]) / 2;
  Array cropped{input.slice(1), {}};
  for (int64_t c = 0; c < input[1]; ++c) {
    for (int64_t y = 0; y < input[2]; ++y) {
      const auto row = mean.values.begin() + (c * whole[1] + top + y) * whole[2] + left;
      cropped.values.insert(cropped.values.end(), row, row + input[3]);
    }
  }
  return cropped;
}

class Inputs {
 public:
  Inputs(DeployNet& net, const InputShapes& given, bool raw) : net_(net), given_(given), raw_(raw) {
    needed_.insert(net.outputs.begin(), net.outputs.end());
    for (const DeployLayer& layer : net.layers)
      needed_.insert(layer.bottoms.begin(), layer.bottoms.end());
  }

  // The Input layer, and after it those that do the data layer's arithmetic.
  std::vector<DeployLayer> in_place_of(const DeployLayer& data) {
    const LayerSpec& spec = data.source;
    std::vector<DeployLayer> layers = {data.derive({spec.name, "Input"})};
    for (size_t i = 0; i < spec.tops.size(); ++i) {
      const std::string& top = spec.tops[i];
      if (!needed_.contains(top)) continue;
      auto [shape, recipe] = input_for(spec, i, given_, *net_.trained);
      layers[0].tops.push_back(top);
      layers[0].options.add("input_param.shape.dim", shape.dims());
      names.push_back(top);
      if (!recipe) continue;
      if (raw_ && !std::exchange(recipe->net_scales, true))
        add_arithmetic(*recipe, data, shape, layers);
      net_.recipe.inputs.push_back(std::move(*recipe));
    }
    return layers;
  }

  std::vector<std::string> names;

 private:
  void add_arithmetic(const ImageRecipe& recipe, const DeployLayer& data, const Shape& shape,
                      std::vector<DeployLayer>& layers) const {
    const std::string& blob = recipe.blob;
    const Transform& images = recipe.transform;
    const auto add = [&](const char* suffix, const char* type) -> DeployLayer& {
      return layers.emplace_back(
          data.derive({net_.unused_name(blob + suffix), type, {blob}, {blob}}));
    };
    if (images.has_mean()) {
      Array mean = mean_for(images, data.source, shape);
      for (float& value : mean.values) value = -value;
      DeployLayer& bias = add("_mean", "Bias");
      bias.options.set("bias_param.num_axes", mean.shape.rank());
      bias.weights = {std::move(mean)};
    }
    if (!images.deviations.empty()) {
      add("_scale", "Scale").weights = {{{shape[1]}, images.gains_for(shape[1])}};
    } else if (images.scale != 1) {
      add("_scale", "Power").options.set("power_param.scale", images.scale);
    }
  }

  DeployNet& net_;
  const InputShapes& given_;
  bool raw_;
  std::set<std::string> needed_;
};

}  // namespace

void replace_data_layers(DeployNet& net, const InputShapes& shapes, bool raw) {
  // Constant DummyData is a constant, such as a first state, unless it is all that the net reads.
  const bool has_data = std::ranges::any_of(
      net.layers, [](const DeployLayer& layer) { return is_source(layer) && !is_constant(layer); });
  Inputs inputs(net, shapes, raw);
  std::vector<DeployLayer> layers;
  for (const DeployLayer& layer : net.layers) {
    if (!is_source(layer) || (has_data && is_constant(layer))) {
      layers.push_back(layer);
      continue;
    }
    for (DeployLayer& added : inputs.in_place_of(layer)) layers.push_back(std::move(added));
  }
  net.layers = std::move(layers);
  for (const auto& [name, shape] : shapes) {
    if (std::ranges::count(inputs.names, name) > 0) continue;
    throw Error({.code = Code::unknown_blob,
                 .message = cat("the deploy net has no input \"", name, '"'),
                 .help = suggest(name, inputs.names, "its inputs are " + join(inputs.names)),
                 .blob = name});
  }
}

}  // namespace mini
