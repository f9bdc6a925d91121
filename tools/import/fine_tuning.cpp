#include "tools/import/fine_tuning.h"

#include <algorithm>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/classes.h"
#include "core/formats/database.h"
#include "core/net/net.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

constexpr double kBodyRate = 0.1;  // of the head's
constexpr int64_t kEpochs = 5;
constexpr int64_t kLeastIterations = 100;

bool is_one_of(const std::string& type, const char* types) {
  return std::ranges::count(split(types, ' '), type) > 0;
}

class Surgery {
 public:
  explicit Surgery(const ImportedNet& model)
      : net_(Net::build(Options::parse_net(model.prototxt()), {})) {
    for (const ImportedLayer& layer : model.layers) {
      ImportedLayer& copy = layers.emplace_back(
          ImportedLayer{{layer.name, layer.type, layer.bottoms, layer.tops, layer.options}});
      if (!copy.options.children("param").empty()) continue;
      for (size_t k = 0; k < layer.weights.size(); ++k) {
        Options param = copy.options.blank("param");
        if (!layer.parameters[k].starts_with("running_")) param.set("lr_mult", kBodyRate);
        if (!param.line().empty() && layer.weights[k].shape.rank() < 2) param.set("decay_mult", 0);
        copy.options.add("param", param);
      }
    }
    scores = model.outputs[0];
    while (is_one_of(maker_of(scores)->type, "Split Softmax Sigmoid") ||
           (maker_of(scores)->type == "Reshape" &&
            shape_of(maker_of(scores)->bottoms[0]).count(2) == 1)) {
      const auto last = maker_of(scores);
      scores = last->bottoms[0];
      layers.erase(last);
    }
  }

  const Shape& shape_of(const std::string& blob) const {
    return net_.values[net_.value_named(blob)].shape;
  }

  std::string unused(std::string name) const {
    while (net_.blobs.contains(name) || std::ranges::count(layers, name, &LayerDraft::name) > 0)
      name += '_';
    return name;
  }

  // In place of the product that gives the scores, or else on top of the model's features. Its new
  // name keeps the old weights out.
  std::string give_head(int64_t classes, bool for_pixels) {
    auto head = maker_of(scores);
    while (is_one_of(head->type, "Pooling Resize")) head = maker_of(head->bottoms[0]);
    const bool is_head = head->type == "Convolution"
                             ? !head->options.child("convolution_param").has("group")
                             : head->type == "InnerProduct" && shape_of(scores).rank() == 2;
    if (!is_head) {
      const std::string top = unused("scores");
      head = layers.insert(layers.end(), {{"head",
                                           for_pixels ? "Convolution" : "InnerProduct",
                                           {std::exchange(scores, top)},
                                           {top}}});
      if (for_pixels) head->options.set("convolution_param.kernel_size", 1);
    }
    const std::string old = head->name;
    const std::string block =
        head->type == "Convolution" ? "convolution_param" : "inner_product_param";
    head->name = unused(is_head ? old + "_new" : "new_head");
    head->options.clear("param")
        .set(block + ".num_output", classes)
        .clear(block + ".bias_term")
        .set(block + ".weight_filler.type", "gaussian")
        .set(block + ".weight_filler.std", 0.01);
    return cat("Layer ", head->name, " is a new head for ", classes, " classes",
               is_head ? ", in place of " + old : "");
  }

  std::vector<ImportedLayer> layers;
  std::string scores;

 private:
  std::vector<ImportedLayer>::iterator maker_of(const std::string& blob) {
    return std::ranges::find_if(
        layers, [&](const LayerDraft& layer) { return std::ranges::count(layer.tops, blob) > 0; });
  }

  Net net_;
};

Options data_layer(const ImageRecipe& images, const fs::path& dataset, bool trains, bool masks,
                   int64_t batch) {
  const std::string part = trains ? "train" : "val";
  const Transform& steps = images.transform;
  Options t = Options::layer().blank("transform_param");
  t.set("crop_size", images.usual[1])
      .set("mean_value", steps.mean_values)
      .set("std_value", steps.deviations);
  t.set(images.usual[0] == 1 ? "force_gray" : "force_color", true);
  if (images.decoding.rgb) t.set("rgb", true);
  if (steps.scale != 1) t.set("scale", steps.scale);
  if (trains) t.set("mirror", true).set("random_resized_crop.min_area", 0.5);
  if (!trains)
    t.set("random_resized_crop.test_side",
          steps.crop.resized && !masks ? steps.crop.resized->test_side : 1);
  Options layer =
      Options::layer().add("include.phase", trains ? "TRAIN" : "TEST").set("transform_param", t);
  layer.set("data_param.source", (dataset / (part + "_lmdb")).string())
      .set("data_param.batch_size", batch);
  if (masks) layer.set("data_param.label_source", (dataset / (part + "_labels_lmdb")).string());
  return trains ? layer.set("data_param.shuffle", true) : layer;
}

}  // namespace

FineTuning FineTuning::of(const ImportedNet& model, const ImageRecipe& images,
                          const std::string& dataset, const std::string& folder) {
  for (const char* part : {"", "train_lmdb", "val_lmdb", "classes.txt"})
    require_exists(fs::path(dataset) / part, "dataset",
                   "give the folder that mini_data made, with a validation set and classes");
  if (model.outputs.size() != 1 || images.usual[1] != images.usual[2] ||
      !images.transform.mean_file.empty() || images.net_scales)
    usage_error("--data is for a model that takes square images and has one output",
                "leave it out, and add data layers and a loss to deploy.prototxt");
  if (!model.has_free_batch)
    usage_error("the model fits only one batch size",
                "export it with a dynamic batch axis (docs/import.md)");
  const bool masks = fs::exists(fs::path(dataset) / "train_labels_lmdb");
  const int64_t classes = std::ssize(read_classes(fs::path(dataset) / "classes.txt"));
  const int64_t records = open_database(fs::path(dataset) / "train_lmdb")->size();

  Surgery net(model);
  const Shape shape = net.shape_of(net.scores);
  if (masks ? shape.rank() != 4 || shape.slice(2) != images.usual.slice(1)
            : shape.rank() < 2 || shape.count(2) != 1) {
    usage_error(cat("the model gives the shape ", shape, ", and the dataset has a class for each ",
                    masks ? "pixel" : "image"),
                "give a classifier a dataset from mini_data folders, and a segmenter one from "
                "mini_data pairs");
  }
  FineTuning job{.summary = net.give_head(classes, masks)};
  const int64_t batch = std::min<int64_t>(masks ? 8 : 32, records);
  const std::string label = net.unused("label");
  net.layers.erase(net.layers.begin());
  for (const bool trains : {false, true}) {
    net.layers.insert(net.layers.begin(),
                      {{net.unused(trains ? "train" : "test"),
                        "Data",
                        {},
                        {images.blob, label},
                        data_layer(images, fs::absolute(dataset), trains, masks, batch)}});
  }
  const std::string loss = net.unused("loss");
  const std::string accuracy = net.unused("accuracy");
  net.layers.push_back({{loss, "SoftmaxWithLoss", {net.scores, label}, {loss}}});
  if (masks) net.layers.back().options.set("loss_param.ignore_label", 255);
  if (!masks)
    net.layers.push_back({{accuracy,
                           "Accuracy",
                           {net.scores, label},
                           {accuracy},
                           Options::layer().add("include.phase", "TEST")}});
  job.net = ImportedNet{model.name, net.layers}.prototxt();

  const int64_t epoch = ceil_div(records, batch);
  const int64_t interval = std::max(epoch, kLeastIterations / kEpochs);
  job.solver = Options::solver()
                   .set("net", "train_val.prototxt")
                   .set("type", "AdamW")
                   .set("base_lr", 0.001)
                   .set("weight_decay", 0.01)
                   .set("clip_gradients", 1)
                   .set("lr_policy", "cosine")
                   .set("warmup_iter", interval / 2)
                   .set("max_iter", kEpochs * interval)
                   .set("display", std::min<int64_t>(interval, 100))
                   .set("test_interval", interval)
                   .set("test_whole_set", true)
                   .set("test_initialization", false)
                   .set("keep_best", masks ? "mean_iou" : accuracy)
                   .set("snapshot", interval)
                   .set("snapshot_prefix", (fs::absolute(folder) / "snapshots/run").string())
                   .set("snapshot_format", "SAFETENSORS")
                   .set("weights", "weights.safetensors")
                   .str();
  return job;
}

}  // namespace mini
