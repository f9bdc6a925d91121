#include "core/export/export.h"

#include <filesystem>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/config/overrides.h"
#include "core/config/prototxt.h"
#include "core/export/passes.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_to_write(const ExportRequest& request) {
  const fs::path out = request.out;
  if (out.extension() == ".onnx") return {out};
  if (out.extension() == ".prototxt") return {out, fs::path(out).replace_extension(".caffemodel")};
  throw Error({.code = Code::usage,
               .message = cat("the name ", request.out, " does not tell which format to write"),
               .help = "end it with .onnx or .prototxt"});
}

}  // namespace

ExportSummary export_net(const ExportRequest& request) {
  const std::vector<std::string> files = files_to_write(request);
  for (const std::string& file : files) require_writable_place(file);

  DeployNet net = DeployNet::from(
      Overrides::applied(request.overrides, read_prototxt(Prototxt::net, request.model)),
      request.state, request.weights);
  keep_predictions(net, request.outputs);
  replace_data_layers(net, request.input_shapes, request.raw_inputs);
  for (const std::string& file : request.weights) note_input(file);  // even if no layer needs it
  attach_weights(net, request.weights);
  use_caffe_layers(net);
  const int folded = fold_affine_layers(net);

  for (const std::string& file : files) require_writable(file);
  for (const ImageRecipe& input : net.recipe.inputs) {
    if (!input.transform.mean_file.empty() && !input.transform.mean_image)
      require_exists(input.transform.mean_file, "mean file");
  }
  files.size() == 1 ? write_onnx(net, files[0]) : write_caffe(net, files[0], files[1]);
  ExportSummary summary{net.describe(), net.warnings};
  if (folded > 0)
    summary.lines.push_back(cat("Folded ", counted(folded, "layer"), " into the layers before"));
  summary.lines.push_back("Wrote " + join(files, " and "));
  return summary;
}

}  // namespace mini
