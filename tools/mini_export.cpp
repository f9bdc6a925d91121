#include "core/base/log.h"
#include "core/base/text.h"
#include "core/export/export.h"
#include "core/net/registry.h"
#include "tools/common/shape_flag.h"

namespace mini {
namespace {

int run(const Words& words) {
  CommandLine line(
      "mini_export",
      "Writes a trained net for other runtimes: as ONNX, or as a deploy prototxt with its weights.",
      "  mini_export --model train_val.prototxt --weights net.caffemodel --out net.onnx\n"
      "  mini_export --model train_val.prototxt --weights net.caffemodel --out deploy.prototxt\n");
  ExportRequest request;
  Words shapes;
  Words plugins;
  std::optional<int64_t> level;
  line.text("--model", request.model, "FILE", "The net's prototxt, for training or deploying",
            true);
  line.comma_list("--weights", request.weights, "A,B", "Its weights files");
  line.text("--out", request.out, "FILE",
            "NAME.onnx, or NAME.prototxt, which gets NAME.caffemodel beside it", true);
  line.texts("--shape", shapes, "BLOB=N,C,H,W", "An input's shape. Default: as the net has it");
  line.comma_list("--outputs", request.outputs, "A,B",
                  "The blobs to compute. Default: each loss's prediction, and the net's outputs");
  line.flag("--raw-inputs", request.raw_inputs,
            "Let the net subtract the mean and scale, as its data layer did");
  line.group("The net");
  line.comma_list("--stage", request.state.stages, "A,B",
                  "Stages for the layers' include and exclude rules");
  line.integer("--level", level, INT32_MIN, "The level for those rules");
  line.texts("--plugin", plugins, "LIB.so", "Load custom layers");
  line.texts("--set", request.overrides, "LAYER.BLOCK.FIELD=VALUE", "Change a field of a layer");
  if (!line.parse(words)) return 0;

  request.input_shapes = read_shapes(shapes);
  request.state.level = level;
  for (const std::string& plugin : plugins) load_plugin(plugin);
  const ExportSummary summary = export_net(request);
  for (const std::string& text : summary.lines) log_info(text);
  for (const Report& warning : summary.warnings) log_warning(warning);
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_export", run);

}  // namespace
}  // namespace mini
