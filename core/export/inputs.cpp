// Data layers become inputs. What they did to a record is then the caller's work, or new layers'.
#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/data/blob_file.h"
#include "core/export/passes.h"
#include "core/graph/registry.h"

namespace mini {
namespace {

using InputShapes = std::map<std::string, Shape>;

bool is_constant(const DeployLayer& layer) {
  const auto constant = [](const pb::FillerParameter& filler) {
    return filler.type() == "constant";
  };
  return layer.proto.type() == "DummyData" &&
         std::ranges::all_of(layer.proto.dummy_data_param().data_filler(), constant);
}

bool is_source(const DeployLayer& layer) {
  return layer.proto.bottom().empty() && layer.proto.type() != "Parameter";
}

// What a layer's options say of its images, whether or not the dataset is at hand.
struct Images {
  int64_t batch = 0, channels = 0, crop = 0, resized_height = 0, resized_width = 0;
  float scale = 1;
  std::vector<float> mean_values;
  std::string mean_file;
};

std::optional<Images> images_of(const LayerSpec& layer) {
  static const std::map<std::string, std::string> kBlocks = {{"Data", "data_param"},
                                                             {"ImageData", "image_data_param"},
                                                             {"WindowData", "window_data_param"}};
  if (!kBlocks.contains(layer.type)) return std::nullopt;
  const Options own = layer.options.child(kBlocks.at(layer.type));
  const Options transform = layer.options.child("transform_param");
  const auto holder = [&](std::string_view field) {
    return layer.legacy && own.has(field) ? own : transform;
  };
  Images images{.batch = own.integer("batch_size"),
                .crop = holder("crop_size").integer("crop_size"),
                .scale = holder("scale").real("scale"),
                .mean_values = transform.reals("mean_value")};
  if (holder("mean_file").has("mean_file"))
    images.mean_file = holder("mean_file").path("mean_file");
  if (layer.type == "ImageData") {
    images.channels = own.flag("is_color") ? 3 : 1;
    images.resized_height = own.integer("new_height");
    images.resized_width = own.integer("new_width");
  }
  if (images.mean_values.size() > 1) images.channels = std::ssize(images.mean_values);
  if (transform.flag("force_color") || layer.type == "WindowData") images.channels = 3;
  if (transform.flag("force_gray")) images.channels = 1;
  return images;
}

// Sets the layer up alone, which reads a dataset's first record.
InputShapes shapes_from_data(const LayerSpec& spec, const InputShapes& given) {
  const LayerType& type = find_layer_type(spec.type);
  Node node{.spec = spec, .type = &type, .layer = type.make()};
  for (const std::string& top : spec.tops)
    node.given_shapes.push_back(given.contains(top) ? std::optional(given.at(top)) : std::nullopt);
  node.set_up();
  InputShapes shapes;
  for (size_t i = 0; i < spec.tops.size(); ++i) shapes[spec.tops[i]] = node.tops[i].shape;
  return shapes;
}

std::optional<Shape> shape_from_options(const LayerSpec& spec, const std::string& top) {
  const std::optional<Images> images = images_of(spec);
  if (!images || top != spec.tops[0]) return std::nullopt;
  const Shape shape{images->batch, images->channels,
                    images->crop > 0 ? images->crop : images->resized_height,
                    images->crop > 0 ? images->crop : images->resized_width};
  return shape.count() > 0 ? std::optional(shape) : std::nullopt;
}

Shape shape_of(const LayerSpec& spec, const std::string& top, const InputShapes& given) {
  if (given.contains(top)) return given.at(top);
  try {
    return shapes_from_data(spec, given).at(top);
  } catch (Error& error) {
    spec.blame(error);
    if (error.code != Code::file_missing && error.code != Code::unknown_layer) throw;
    if (const std::optional<Shape> shape = shape_from_options(spec, top)) return *shape;
    error.help = cat("only the shape of ", top, " is needed: give it as --shape ", top, "=N,C,H,W");
    throw;
  }
}

// [C] or, from a file, [C, H, W], cropped as the test phase crops an image.
Array mean_for(const Images& images, const LayerSpec& spec, const Shape& input) {
  const auto refuse = [&](const Shape& mean) {
    Report report{.code = Code::shape_mismatch,
                  .message = cat("a mean of shape ", mean, " does not fit the input ", input),
                  .help = "correct --shape, or leave out --raw-inputs and subtract the mean first"};
    spec.blame(report);
    throw Error(report);
  };
  Array mean = images.mean_file.empty()
                   ? Array{{std::ssize(images.mean_values)}, images.mean_values}
                   : read_blob_file(images.mean_file, "mean file");
  if (input.rank() != 4) refuse(mean.shape);
  if (images.mean_file.empty()) {
    if (mean.values.size() == 1) mean = {{input[1]}, std::vector(input[1], mean.values[0])};
    if (mean.shape[0] != input[1]) refuse(mean.shape);
    return mean;
  }
  const Shape whole = mean.shape.rank() == 4 ? mean.shape.slice(1) : mean.shape;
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

std::string callers_steps(const Images& images, const Shape& input, bool raw) {
  std::vector<std::string> steps = {input.rank() == 4 && input[1] == 3
                                        ? "take the values as the dataset has them (BGR, 0 to 255, "
                                          "for images)"
                                        : "take the values as the dataset has them"};
  if (images.resized_height > 0)
    steps.push_back(cat("resize to height ", images.resized_height, " and width ",
                        images.resized_width, ", bilinearly"));
  const bool mean_image = !images.mean_file.empty();
  if (!raw && mean_image) steps.push_back("subtract the mean image in " + images.mean_file);
  if (images.crop > 0) steps.push_back(cat("crop the central ", images.crop, " x ", images.crop));
  if (!raw && !images.mean_values.empty()) {
    std::vector<std::string> means;
    for (const float mean : images.mean_values) means.push_back(exact(mean));
    steps.push_back(cat("subtract (", join(means), ')'));
  }
  if (!raw && images.scale != 1) steps.push_back("multiply by " + exact(images.scale));
  return join(steps, "; ");
}

class Inputs {
 public:
  Inputs(DeployNet& net, const InputShapes& given, bool raw) : net_(net), given_(given), raw_(raw) {
    needed_.insert(net.outputs.begin(), net.outputs.end());
    for (const DeployLayer& layer : net.layers)
      needed_.insert(layer.proto.bottom().begin(), layer.proto.bottom().end());
  }

  // The Input layer, and after it those that do the data layer's arithmetic.
  std::vector<DeployLayer> in_place_of(const DeployLayer& data) {
    const LayerSpec& spec = data.source;
    std::vector<DeployLayer> layers = {data.derive(spec.name, "Input", {}, {})};
    for (const std::string& top : spec.tops) {
      if (!needed_.contains(top)) continue;
      const Shape shape = shape_of(spec, top, given_);
      layers[0].proto.add_top(top);
      layers[0].proto.mutable_input_param()->add_shape()->mutable_dim()->Add(shape.dims().begin(),
                                                                             shape.dims().end());
      names.push_back(top);
      const std::optional<Images> images = images_of(spec);
      if (!images || top != spec.tops[0]) continue;
      net_.preprocessing[top] = callers_steps(*images, shape, raw_);
      if (raw_) add_arithmetic(*images, data, shape, layers);
    }
    return layers;
  }

  std::vector<std::string> names;

 private:
  void add_arithmetic(const Images& images, const DeployLayer& data, const Shape& shape,
                      std::vector<DeployLayer>& layers) const {
    const std::string& blob = data.source.tops[0];
    const auto add = [&](const char* suffix, const char* type) -> DeployLayer& {
      return layers.emplace_back(
          data.derive(net_.unused_name(blob + suffix), type, {blob}, {blob}));
    };
    if (!images.mean_file.empty() || !images.mean_values.empty()) {
      Array mean = mean_for(images, data.source, shape);
      for (float& value : mean.values) value = -value;
      DeployLayer& bias = add("_mean", "Bias");
      bias.proto.mutable_bias_param()->set_num_axes(mean.shape.rank());
      bias.weights = {std::move(mean)};
    }
    if (images.scale != 1)
      add("_scale", "Power").proto.mutable_power_param()->set_scale(images.scale);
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
