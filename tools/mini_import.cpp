#include <filesystem>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/staged_folder.h"
#include "core/base/text.h"
#include "core/model/weights_file.h"
#include "core/net/net.h"
#include "tools/common/shape_flag.h"
#include "tools/import/fine_tuning.h"
#include "tools/import/preprocessing.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// A model that we exported knows its own, unless the flags say otherwise.
Recipe recipe_for(const std::string& path, const ImportedNet& model, const Net& net,
                  const PreprocessingFlags& flags) {
  const bool told =
      !flags.mean.empty() || !flags.deviation.empty() || flags.scale || flags.rgb || flags.bgr;
  if (!model.recipe.empty() && !told) return Recipe::from_json(model.recipe, path);
  const Value input = net.inputs().size() == 1 ? net.values[net.inputs()[0]] : Value{};
  Recipe recipe = published_recipe(path, input.name, input.shape, flags);
  if (told && recipe.inputs.empty())
    usage_error("nothing gives the mean and the deviation", "add --mean and --std");
  const Shape scores = net.values[net.value_named(model.outputs[0])].shape;
  if (scores.rank() < 2 || scores[1] != std::ssize(recipe.classes)) recipe.classes.clear();
  return recipe;
}

int run(const Words& words) {
  CommandLine line("mini_import",
                   "Turns an ONNX model into a net and its weights, and with --data into a job "
                   "that fine-tunes it.",
                   "  mini_import resnet18.onnx --out resnet18\n"
                   "  mini_import resnet18.onnx --out job --data data/photos\n");
  std::string path;
  std::string out;
  std::string dataset;
  Words shapes;
  PreprocessingFlags flags;
  line.text("model", path, "NET.onnx", "The model", true);
  line.text("--out", out, "DIR", "Gets deploy.prototxt and weights.safetensors", true);
  line.texts("--shape", shapes, "INPUT=N,C,H,W", "An input's shape, where the file leaves it open");
  line.text("--data", dataset, "DATASET",
            "A folder from mini_data. Also writes train_val.prototxt and solver.prototxt");
  line.group(
      "The preprocessing, unless preprocessor_config.json or config.json lies beside the model");
  line.comma_list("--mean", flags.mean, "R,G,B", "Subtracted from the scaled pixels");
  line.comma_list("--std", flags.deviation, "R,G,B", "By which they are then divided");
  line.real("--scale", flags.scale, 0, 1e9,
            "Of pixels from 0 to 255. Default: 1/255, or 1 if --mean or --std exceeds 1");
  line.flag("--rgb", flags.rgb, "The model takes red first, which is the default");
  line.flag("--bgr", flags.bgr, "It takes blue first");
  if (!line.parse(words)) return 0;

  Words files = {"weights.safetensors", "deploy.prototxt"};
  if (!dataset.empty()) files.insert(files.end(), {"train_val.prototxt", "solver.prototxt"});
  ImportedNet model = ImportedNet::from(path, read_shapes(shapes));
  const Net net = Net::build(Options::parse_net(model.prototxt(), fs::path(out) / files[1]), {});
  const Recipe recipe = recipe_for(path, model, net, flags);
  if (!recipe.inputs.empty() || !recipe.classes.empty()) model.recipe = recipe.json();
  if (!dataset.empty() && recipe.inputs.empty()) {
    usage_error(
        "nothing says how the model's images were prepared, and a wrong guess would train quietly "
        "worse",
        "put its preprocessor_config.json or timm's config.json beside it, or give the numbers\n"
        "for most models of ImageNet they are --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225");
  }
  const FineTuning job =
      dataset.empty() ? FineTuning{} : FineTuning::of(model, recipe.inputs[0], dataset, out);

  const Words contents = {model.safetensors(WeightsNotes{model.recipe}.metadata()),
                          model.prototxt(), job.net, job.solver};
  StagedFolder(out, files).fill([&](const std::string& folder) {
    for (size_t i = 0; i < files.size(); ++i) write_file(fs::path(folder) / files[i], contents[i]);
  });
  for (const int id : net.inputs())
    log_info(cat("Input ", net.values[id].name, ' ', net.values[id].shape,
                 recipe.inputs.size() == 1 ? ": " + recipe.inputs[0].steps() : ""));
  for (const std::string& output : model.outputs)
    log_info(cat("Output ", output, ' ', net.values[net.value_named(output)].shape));
  if (!model.has_free_batch)
    log_info(
        "The net takes only inputs of these shapes, since the model's steps depend on the size of "
        "axis 0");
  if (!dataset.empty()) log_info(job.summary);
  log_info(
      cat("Wrote ", counted(std::ssize(model.layers), "layer"), " into ", out, ": ", join(files)));
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_import", run);

}  // namespace
}  // namespace mini
