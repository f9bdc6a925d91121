#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/formats/npy.h"
#include "tools/common/classify.h"
#include "tools/common/net_flags.h"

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

struct Images : ImageRequest {
  std::optional<int64_t> top;

  void add_to(CommandLine& line) {
    line.texts("images", files, "FILE", "Images to classify, in place of --input and --out");
    line.group("For images");
    line.integer("--top", top, 1, "Classes to print for each. Default: 5");
    line.text("--classes", class_file, "FILE",
              "A name on each line. Default: those in the weights");
    line.text("--mean", mean, "FILE|B,G,R", "For a deploy net: subtract this mean");
    line.real("--scale", scale, -1e9, 1e9, "For a deploy net: then multiply by this");
  }

  bool has_options() const { return top || scale || !(class_file + mean).empty(); }

  void print_answers() const {
    const auto [names, rows, regression] = classify(*this);
    for (size_t i = 0; i < files.size(); ++i) {
      const std::vector<float>& row = rows[i];
      std::vector<int> order(names.size());
      std::iota(order.begin(), order.end(), 0);
      if (!regression || top) {
        std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return row[a] > row[b]; });
        order.resize(std::min(top.value_or(5), std::ssize(order)));
      }
      fmt::print("{}\n", files[i]);
      for (const int c : order) fmt::print("  {:.4f}  {}\n", row[c], names[c]);
    }
  }
};

int run(const Words& words) {
  CommandLine line(
      "mini_run",
      "Classifies images, or runs one pass of a net and writes its outputs as DIR/BLOB.npy.",
      "  mini_run --model train_val.prototxt --weights net.caffemodel cat.jpg dog.png\n"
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
                  "Its .caffemodel files; without them, arrays go through the fillers' weights");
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
  if (!images.files.empty()) {
    if (backward || !(folder + saved_weights).empty() ||
        input_flags.size() + gradient_flags.size() + blobs.size() > 0 || flags.trace())
      usage_error(cat(images.files[0], " is taken for an image, and other flags ask for arrays"),
                  "give either image files, or --out");
    images.model = prototxt;
    images.weights = weights;
    images.state = flags.state();
    images.settings = flags.settings();
    images.settings.tune = false;
    images.print_answers();
    return 0;
  }
  if (folder.empty())
    usage_error("there is nothing to do", "give image files to classify, or --out DIR for arrays");
  if (images.has_options())
    usage_error("--top, --classes, --mean and --scale are for images",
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
    require_inputs(net, inputs);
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

}  // namespace
}  // namespace mini

int main(int argc, char** argv) { return mini::run_tool(argc, argv, mini::run); }
