#include <algorithm>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/formats/npy.h"
#include "tools/common/net_flags.h"
#include "tools/predict/answers.h"

namespace mini {
namespace {

Arrays read_arrays(const std::string& flag, const Words& pairs) {
  Arrays arrays;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos)
      usage_error(cat(flag, ' ', pair, " names no blob"), cat("write ", flag, " BLOB=FILE.npy"));
    if (!arrays.emplace(pair.substr(0, equals), read_npy(pair.substr(equals + 1))).second) {
      usage_error(cat(flag, " names ", pair.substr(0, equals), " twice"), "give each blob once");
    }
  }
  return arrays;
}

int given_gradient(const Net& net, const std::string& blob, const Shape& shape) {
  const int id = net.value_named(blob);
  if (net.values[id].shape == shape) return id;
  throw Error({.code = Code::shape_mismatch,
               .message = cat(blob, " has the shape ", net.values[id].shape,
                              ", and its --top-diff ", shape),
               .help = "give a gradient of the blob's shape",
               .blob = blob,
               .expected_shape = net.values[id].shape.dims(),
               .actual_shape = shape.dims()});
}

void write_arrays(const std::string& folder, const Arrays& arrays) {
  std::map<std::string, std::string> names;  // by file
  for (const auto& entry : arrays) {
    std::string file = entry.first;
    std::replace(file.begin(), file.end(), '/', '_');
    if (!names.emplace(file, entry.first).second) {
      usage_error(
          cat(names[file], " and ", entry.first, " would both be written as ", file, ".npy"),
          "rename one of the two");
    }
  }
  const auto path_of = [&](const std::string& file) {
    return std::filesystem::path(folder) / (file + ".npy");
  };
  for (const auto& entry : names) require_no_input(path_of(entry.first));
  for (const auto& [file, name] : names) {
    make_way(path_of(file), is_our_npy);
    write_npy(path_of(file), arrays.at(name));
  }
}

struct Images : PredictionRequest {
  std::optional<int64_t> top;

  void add_to(CommandLine& line) {
    line.texts("images", paths, "PATH", "Image files, and folders, lists and datasets of them");
    line.group("For images");
    line.integer("--top", top, 1, "Classes to give for each. Default: 5, and 1 with --out");
    line.integer("--batch-size", batch_size, 1,
                 "Images to run at once. Default: as the net has it");
    line.text("--classes", class_file, "FILE",
              "A name on each line. Default: those in the weights");
    line.flag("--rgb", rgb, "For a deploy net: give it RGB, and not BGR");
    line.text("--mean", mean, "FILE|B,G,R", "For a deploy net: subtract this mean");
    line.real("--scale", scale, -1e9, 1e9, "For a deploy net: then multiply by this");
    line.text("--std", deviation, "B,G,R", "For a deploy net: and divide by these");
  }

  bool has_options() const { return top || batch_size || !class_file.empty() || tells_recipe(); }
};

int run(const Words& words) {
  CommandLine line(
      "mini_run",
      "Gives a net's answers to images, or runs one pass and writes its outputs as DIR/BLOB.npy.",
      "  mini_run --model train_val.prototxt --weights net.caffemodel cat.jpg dog.png\n"
      "  mini_run --model train_val.prototxt --weights net.caffemodel photos --out results\n"
      "  mini_run --model deploy.prototxt --weights net.caffemodel --input data=x.npy "
      "--out results\n"
      "  mini_run --model train_val.prototxt --phase TRAIN --backward --blobs conv1 "
      "--out results\n");
  std::string prototxt;
  std::string folder;
  std::string saved_weights;
  Words weights;
  Words input_flags;
  Words gradient_flags;
  Words blobs;
  bool backward = false;
  Images images;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "The net's prototxt", true);
  line.comma_list("--weights", weights, "A,B",
                  "Its weights files; without them, arrays go through the fillers' weights");
  line.texts("--input", input_flags, "BLOB=FILE.npy",
             "Fill a top of an Input layer, and reshape the net to it");
  line.text("--out", folder, "DIR", "Where to write; it is created");
  line.comma_list("--blobs", blobs, "A,B", "Write these blobs too");
  line.flag("--backward", backward,
            "Also write BLOB.diff.npy for inputs, and LAYER.K.diff.npy for weights");
  line.texts("--top-diff", gradient_flags, "BLOB=FILE.npy",
             "A gradient to start from, besides the losses");
  line.text("--save-weights", saved_weights, "FILE", "Write the weights after the pass");
  images.add_to(line);
  flags.add_to(line, "TEST");
  flags.add_trace_to(line);
  if (!line.parse(words)) return 0;
  if (!images.paths.empty()) {
    if (backward || !saved_weights.empty() ||
        input_flags.size() + gradient_flags.size() + blobs.size() > 0 || flags.trace())
      usage_error(cat(images.paths[0], " is taken for an image, and other flags ask for arrays"),
                  "give either images, or --input, --blobs and the like");
    images.settings = flags.settings();
    images.settings.tune = false;
    images.net = flags.net(prototxt);
    images.weights = weights;
    images.state = flags.state();
    Predictor predictor(images);
    folder.empty() ? print_answers(predictor, images.top)
                   : write_answers(predictor, images.top, folder);
    return 0;
  }
  if (folder.empty())
    usage_error("there is nothing to do", "give image files to classify, or --out DIR for arrays");
  if (images.has_options())
    usage_error("--top, --batch-size, --classes, --rgb, --mean, --scale and --std are for images",
                "remove them, or give image files");
  if (!backward && !gradient_flags.empty())
    usage_error("--top-diff is given without --backward", "add --backward");

  const Arrays inputs = read_arrays("--input", input_flags);
  const Arrays gradients = read_arrays("--top-diff", gradient_flags);
  std::map<std::string, Shape> shapes;
  for (const auto& [name, array] : inputs) shapes[name] = array.shape;
  const std::unique_ptr<Trace> trace = flags.trace();
  const std::unique_ptr<Model> model =
      flags.model(prototxt, weights, {.input_shapes = shapes}, false);
  const Net& net = model->net();
  try {
    require_input_names(net.input_names(), batch_of(inputs).arrays);
  } catch (Error& error) {
    if (error.code == Code::usage) error.help = cat("add --input ", error.blob, "=FILE.npy");
    throw;
  }
  if (!weights.empty() && !model->loading().unfilled.empty())
    log_warning({Code::weights_incomplete, model->loading().describe()[1]});
  if (net.outputs.empty() && blobs.empty() && !backward && saved_weights.empty())
    usage_error("the net has no output, since a Silence layer reads its results",
                "name the blobs to write with --blobs");
  model->request.backward = model->request.keep_diffs = backward;
  model->request.commits_state = true;
  for (const std::string& blob : blobs) model->request.kept_values.push_back(net.value_named(blob));
  for (const auto& [blob, array] : gradients)
    model->request.given_diffs.push_back(given_gradient(net, blob, array.shape));
  require_writable(std::filesystem::path(folder) / "array");
  if (!saved_weights.empty()) require_writable(saved_weights);

  BatchRunner& runner = model->start();
  if (trace) trace->watch(runner);
  write_arrays(folder, model->evaluate(inputs, gradients));
  if (!saved_weights.empty()) {
    write_file(saved_weights,
               weights_file_bytes(saved_weights, model->keyed(), model->device_state(),
                                  {read_recipe(weights)->json()}));
  }
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_run", run);

}  // namespace
}  // namespace mini
