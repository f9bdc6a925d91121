#include "core/import/import.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/pattern.h"
#include "core/formats/safetensors.h"
#include "core/import/reader.h"
#include "core/net/net.h"

namespace mini {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 23;

using Layers = std::vector<ImportedLayer>;
using InputShapes = std::map<std::string, Shape>;

// Names only what the outputs depend on.
[[noreturn]] void refuse_model(const GraphSoFar& reading,
                               const std::map<const OnnxNode*, std::string>& failed) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>>
      problems;  // by type and reason
  std::set<std::string> seen;
  for (std::vector<std::string> open = reading.model.outputs; !open.empty();) {
    const std::string tensor = open.back();
    open.pop_back();
    if (tensor.empty() || reading.known.contains(tensor) || !seen.insert(tensor).second) continue;
    if (const auto odd = reading.model.unusable.find(tensor); odd != reading.model.unusable.end()) {
      problems[{"a tensor", odd->second}].push_back(tensor);
      continue;
    }
    const OnnxNode& node = *reading.makers.at(tensor);
    const std::string reason =
        failed.contains(&node) ? failed.at(&node) : "only its first output is supported";
    if (!reason.empty()) problems[{node.type, reason}].push_back(node.name);
    open.insert(open.end(), node.inputs.begin(), node.inputs.end());
  }
  std::vector<std::string> types;
  std::vector<std::string> lines;
  for (auto& [what, names] : problems) {
    if (types.empty() || types.back() != what.first) types.push_back(what.first);
    std::ranges::reverse(names);
    lines.push_back(cat(what.first, " (", abridged(names), "): ", what.second));
  }
  throw Error(
      {.code = Code::unknown_layer,
       .message = "minitrain cannot import " + join(types),
       .help = "export the model without these parts; docs/import.md lists what can be imported",
       .because = join(lines, "\n"),
       .where = {reading.model.file}});
}

Layers read_layers(const OnnxModel& model, const InputShapes& shapes, int64_t batch, bool fixed) {
  GraphSoFar reading{model, NetDraft(batch), model.constants};
  const auto exists = [&](const std::string& tensor) {
    return reading.known.contains(tensor) || reading.makers.contains(tensor) ||
           model.unusable.contains(tensor);
  };
  const auto expect = [&](const std::string& tensor, bool made) {
    if (exists(tensor) == made && !tensor.empty()) return;
    refuse_file(model.file,
                cat("in ", model.file, " the tensor \"", tensor,
                    made ? "\" is read before it is made" : "\" is made twice"),
                "export the model again");
  };
  for (const OnnxInput& input : model.inputs) {
    expect(input.name, false);
    reading.known[input.name] =
        reading.net.input(input.name, shapes.at(input.name), input.integral, fixed);
  }
  std::map<const OnnxNode*, std::string> failed;
  for (const OnnxNode& node : model.nodes) {
    for (const std::string& input : node.inputs) {
      if (!input.empty()) expect(input, true);
    }
    for (const std::string& output : node.outputs) {
      if (output.empty()) continue;
      expect(output, false);
      reading.makers[output] = &node;
    }
    if (const std::optional<std::string> reason = import_node(reading, node))
      failed[&node] = *reason;
  }
  for (const std::string& output : model.outputs) expect(output, true);
  std::vector<std::pair<std::string, Given>> outputs;
  for (const std::string& output : std::set(model.outputs.begin(), model.outputs.end())) {
    if (!reading.known.contains(output)) refuse_model(reading, failed);
    outputs.emplace_back(output, reading.known.at(output));
  }
  for (const auto& [name, value] : outputs) {
    try {
      reading.net.scope = reading.makers.contains(name) ? reading.makers[name]->scope : "";
      reading.net.stored(value);
    } catch (const Refusal& refusal) {
      reading.known.erase(name);
      if (!reading.makers.contains(name))
        refuse_file(model.file, refusal.reason, "export the model again");
      failed[reading.makers[name]] = refusal.reason;
      refuse_model(reading, failed);
    }
  }
  return reading.net.finish(outputs);
}

// The inputs' shapes, with -1 where the file leaves the batch size open.
struct Inputs {
  InputShapes shapes;
  std::optional<int64_t> asked;  // batch size
  bool open = false;

  Inputs(const OnnxModel& model, const InputShapes& given) {
    std::vector<std::string> names;
    for (const OnnxInput& input : model.inputs) {
      names.push_back(input.name);
      const auto own = given.find(input.name);
      const Integers dims =
          own != given.end() ? own->second.dims() : input.dims.value_or(Integers{0});
      if (std::ranges::count(dims, 0) > 0 || (input.dims && input.dims->size() != dims.size())) {
        std::vector<std::string> sizes;
        for (const int64_t size : input.dims.value_or(Integers(4)))
          sizes.push_back(size == 0 ? "N" : cat(std::abs(size)));
        throw Error(
            {.code = Code::usage,
             .message = own == given.end()
                            ? cat("the model leaves sizes of its input ", input.name, " open")
                            : cat("--shape gives ", input.name,
                                  " another number of axes than the model does"),
             .help = cat("give --shape ", input.name, '=', join(sizes, ","),
                         ", with a size for any N")});
      }
      Shape& shape = shapes[input.name] = Shape(dims);
      for (int a = 0; a < shape.rank() && input.dims; ++a) {
        const bool is_batch =
            (*input.dims)[a] < 0 || (a == 0 && (*input.dims)[a] > 0 && names.size() == 1);
        if (!is_batch) continue;
        if (own != given.end()) asked = shape[a];
        open |= (*input.dims)[a] < 0;
      }
      for (int a = 0; a < shape.rank() && input.dims; ++a) {
        if ((*input.dims)[a] < 0 || (a == 0 && (*input.dims)[a] > 0))
          shape = shape.with(a, (*input.dims)[a]);
      }
    }
    for (const auto& [name, shape] : given) {
      if (shapes.contains(name) || model.unusable.contains(name)) continue;
      throw Error({.code = Code::unknown_blob,
                   .message = cat("the model has no input \"", name, '"'),
                   .help = suggest(name, names, "its inputs are " + join(names)),
                   .blob = name});
    }
    const Shape first = names.empty() ? Shape{} : shapes[names[0]];
    own_batch = open || first.rank() == 0 ? 1 : first[0];
  }

  InputShapes at(int64_t batch) const {
    InputShapes all = shapes;
    for (auto& [name, shape] : all) {
      for (int a = 0; a < shape.rank(); ++a) {
        if (open ? shape[a] < 0 : a == 0 && shape[a] == own_batch) shape = shape.with(a, batch);
      }
    }
    return all;
  }

  int64_t own_batch = 1;
};

Layers with_inputs(Layers layers, const InputShapes& shapes) {
  for (ImportedLayer& layer : layers) {
    if (layer.type == "Input" && shapes.at(layer.name).rank() > 0)
      layer.options = Options::layer().add("input_param.shape.dim", shapes.at(layer.name).dims());
  }
  return layers;
}

Options options_of(const ImportedLayer& layer) {
  Options block = layer.options;
  return block.set("name", layer.name)
      .set("type", layer.type)
      .set("bottom", layer.bottoms)
      .set("top", layer.tops);
}

bool is_same(const ImportedLayer& a, const ImportedLayer& b) {
  return a.type == "Input" ||
         (options_of(a).line() == options_of(b).line() && a.weights == b.weights);
}

// Whether a larger batch is the same as its parts one by one: each blob grows along axis 0 or not
// at all, and no layer works along that axis.
bool keeps_samples_apart(const Layers& layers, const Inputs& inputs) {
  constexpr int64_t kTimes = 13;
  Options text = Options::net();
  for (const ImportedLayer& layer : layers) {
    if (layer.options.line().find("axis: 0") != std::string::npos) return false;
    text.add("layer", options_of(layer));
  }
  try {
    const Net net = Net::build(text, {});
    const Net larger = Net::build(text, {.input_shapes = inputs.at(kTimes * inputs.own_batch)});
    for (size_t i = 0; i < net.values.size(); ++i) {
      const Shape& shape = net.values[i].shape;
      const bool grows = shape.rank() > 0 && shape[0] % inputs.own_batch == 0 &&
                         larger.values[i].shape == shape.with(0, kTimes * shape[0]);
      const Node& maker = net.nodes[net.values[i].producer];
      if (grows ? maker.mixes_rows : !maker.bottoms.empty() || larger.values[i].shape != shape)
        return false;
    }
    return std::ranges::equal(net.params, larger.params, {}, &Param::format, &Param::format);
  } catch (const Error&) {
    return false;
  }
}

// The layers, if they serve every batch size.
std::optional<Layers> for_any_batch(const OnnxModel& model, const Inputs& inputs) {
  if (!inputs.open) {
    Layers layers = read_layers(model, inputs.shapes, inputs.own_batch, false);
    return keeps_samples_apart(layers, inputs) ? std::optional(std::move(layers)) : std::nullopt;
  }
  try {
    Layers layers = read_layers(model, inputs.at(2), 2, false);
    if (std::ranges::equal(layers, read_layers(model, inputs.at(3), 3, false), is_same))
      return layers;
  } catch (const Error& error) {
    if (error.code != Code::unknown_layer) throw;
  }
  return std::nullopt;
}

}  // namespace

ImportedNet ImportedNet::from(const std::string& path, const std::map<std::string, Shape>& shapes) {
  const OnnxModel model = OnnxModel::read(path);
  if (model.opset < kOldestOpset || model.opset > kNewestOpset) {
    std::set<std::string> types;
    for (const OnnxNode& node : model.nodes) types.insert(node.type);
    throw Error(
        {.code = Code::unknown_layer,
         .message = cat("minitrain cannot import ", abridged({types.begin(), types.end()}),
                        " of opset ", model.opset),
         .help = cat("export the model with an opset from ", kOldestOpset, " to ", kNewestOpset),
         .where = {path}});
  }
  const Inputs inputs(model, shapes);
  const int64_t batch = inputs.asked.value_or(inputs.own_batch);
  std::optional<Layers> free = for_any_batch(model, inputs);
  ImportedNet net{model.name, {}, model.outputs, model.recipe, free.has_value()};
  net.layers = free ? with_inputs(std::move(*free), inputs.at(batch))
                    : read_layers(model, inputs.at(batch), batch, true);
  return net;
}

std::string ImportedNet::prototxt() const {
  std::string text = Options::net().set("name", name).line() + '\n';
  const Pattern lone_number(R"((?:pad|kernel_size|stride|dilation|slice_point): \K\[\d+\])", name);
  for (const ImportedLayer& layer : layers) {
    std::string blocks;
    lone_number.split(layer.options.line(), [&](std::string_view part, bool in_brackets) {
      blocks += in_brackets ? part.substr(1, part.size() - 2) : part;
    });
    text +=
        cat("layer { ", Options::layer(layer.name, layer.type, layer.bottoms, layer.tops).line(),
            blocks.empty() ? "" : " ", blocks, " }\n");
  }
  return text;
}

std::string ImportedNet::safetensors(const std::map<std::string, std::string>& metadata) const {
  std::vector<TensorToStore> tensors;
  for (const ImportedLayer& layer : layers) {
    for (size_t k = 0; k < layer.weights.size(); ++k) {
      tensors.push_back({cat(layer.name, '.', layer.parameters[k]), layer.weights[k].shape,
                         [&layer, k] { return layer.weights[k]; }});
    }
  }
  return safetensors_bytes(tensors, metadata);
}

}  // namespace mini
