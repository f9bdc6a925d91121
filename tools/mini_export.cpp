#include <algorithm>
#include <charconv>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/export/export.h"
#include "core/net/registry.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

std::map<std::string, Shape> read_shapes(const Words& pairs) {
  std::map<std::string, Shape> shapes;
  for (const std::string& pair : pairs) {
    const auto refuse = [&] {
      usage_error(cat("--shape cannot be \"", pair, '"'),
                  "write the blob and its sizes, as in --shape data=1,3,224,224");
    };
    const size_t equals = pair.rfind('=');
    if (equals == std::string::npos) refuse();
    std::vector<int64_t> dims;
    const std::string sizes = pair.substr(equals + 1);
    for (const std::string& size : split(sizes, ',')) {
      const char* end = size.data() + size.size();
      if (std::from_chars(size.data(), end, dims.emplace_back()).ptr != end || dims.back() < 1)
        refuse();
    }
    if (std::ssize(dims) != std::ranges::count(sizes, ',') + 1) refuse();
    if (!shapes.emplace(pair.substr(0, equals), Shape(dims)).second)
      usage_error(cat("--shape names ", pair.substr(0, equals), " twice"), "give each blob once");
  }
  return shapes;
}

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
