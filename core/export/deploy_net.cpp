#include "core/export/deploy_net.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/config/schema.h"
#include "core/model/class_names.h"
#include "core/model/weights_file.h"

namespace mini {
namespace {

using Fields = std::vector<const protobuf::FieldDescriptor*>;

Fields present_in(const protobuf::Message& message) {
  Fields fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Forks' choices of types and algorithms, which the compiled schema holds as unknown fields.
void drop_fork_hints(protobuf::Message& message) {
  protobuf::UnknownFieldSet& fields = *message.GetReflection()->MutableUnknownFields(&message);
  for (int i = fields.field_count(); i-- > 0;) {
    if (fields.field(i).number() >= kFirstHintNumber) fields.DeleteSubrange(i, 1);
  }
}

// Fillers would only slow the loading, and an engine may be one that the reader was built without.
void drop_hints(protobuf::Message& block) {
  drop_fork_hints(block);
  for (const protobuf::FieldDescriptor* field : present_in(block)) {
    const bool fills_weights = field->message_type() == pb::FillerParameter::descriptor() &&
                               field->name() != "data_filler";
    if (fills_weights || field->name() == "engine")
      block.GetReflection()->ClearField(&block, field);
  }
}

// Both forms of a layer have the same names for the same blocks.
void copy_blocks(const protobuf::Message& from, pb::LayerParameter& to) {
  for (const protobuf::FieldDescriptor* field : present_in(from)) {
    const std::string name(field->name());
    if (!name.ends_with("_param") || name == "transform_param" || name == "loss_param") continue;
    protobuf::Message& block = *pb::LayerParameter::GetReflection()->MutableMessage(
        &to, pb::LayerParameter::descriptor()->FindFieldByName(name));
    block.CopyFrom(from.GetReflection()->GetMessage(from, field));
    drop_hints(block);
  }
  // The blocks of forks and plugins, which the compiled schema does not know.
  to.mutable_unknown_fields()->MergeFrom(from.GetReflection()->GetUnknownFields(from));
  drop_fork_hints(to);
}

DeployLayer layer_from(const LayerSpec& spec) {
  DeployLayer layer =
      DeployLayer{.source = spec}.derive(spec.name, spec.type, spec.bottoms, spec.tops);
  const auto copy_as = [&](auto form) {
    MINI_CHECK(form.ParsePartialFromString(spec.options.wire_format()));
    copy_blocks(form, layer.proto);
  };
  spec.legacy ? copy_as(pb::V1LayerParameter()) : copy_as(pb::LayerParameter());
  if (spec.phase == Phase::train) layer.proto.set_phase(pb::TRAIN);
  for (const ParamSpec& param : spec.params) {
    pb::ParamSpec& shared = *layer.proto.add_param();
    shared.set_name(param.shared_name);
    if (param.permissive) shared.set_share_mode(pb::ParamSpec::PERMISSIVE);
  }
  return layer;
}

}  // namespace

DeployLayer DeployLayer::derive(const std::string& name, const std::string& type,
                                const std::vector<std::string>& bottoms,
                                const std::vector<std::string>& tops) const {
  DeployLayer layer{.source = source};
  layer.proto.set_name(name);
  layer.proto.set_type(type);
  for (const std::string& bottom : bottoms) layer.proto.add_bottom(bottom);
  for (const std::string& top : tops) layer.proto.add_top(top);
  return layer;
}

DeployNet DeployNet::from(const Options& prototxt, const NetState& state,
                          const std::vector<std::string>& weights) {
  DeployNet net{prototxt.text("name"), prototxt.where().file, prototxt, read_recipe(weights)};
  net.recipe = recipe_of_outputs(prototxt, state, *net.trained);
  for (const LayerSpec& spec : select_layers(prototxt, state))
    net.layers.push_back(layer_from(spec));
  return net;
}

Options DeployNet::prototxt() const {
  std::string text;
  int line = 1;
  for (const DeployLayer& layer : layers) {
    for (; line < layer.source.options.where().line; ++line) text += '\n';
    text += text_of(layer.proto, true);
  }
  return parse_prototxt(Prototxt::net, text, file);
}

Net DeployNet::build(const std::map<std::string, Shape>& input_shapes) const {
  return Net::build(prototxt(), {.input_shapes = input_shapes});
}

std::vector<std::string> DeployNet::describe() const {
  const Net net = build();
  std::vector<std::string> lines;
  for (const int id : net.inputs()) {
    const Value& input = net.values[id];
    const auto images = std::ranges::find(recipe.inputs, input.name, &ImageRecipe::blob);
    lines.push_back(cat("Input ", input.name, ' ', input.shape,
                        images == recipe.inputs.end() ? "" : ": " + images->steps()));
  }
  for (const std::string& output : outputs)
    lines.push_back(cat("Output ", output, ' ', net.values[net.value_named(output)].shape));
  return lines;
}

std::string DeployNet::unused_name(const std::string& stem) const {
  std::string candidate = stem;
  const auto uses = [&](const DeployLayer& layer) {
    return layer.proto.name() == candidate || std::ranges::count(layer.proto.top(), candidate) > 0;
  };
  for (int n = 2; std::ranges::any_of(layers, uses); ++n) candidate = cat(stem, '_', n);
  return candidate;
}

std::vector<int> layer_numbers(const Net& net) {
  std::vector<int> numbers;
  int number = -1;
  for (const Node& node : net.nodes) numbers.push_back(node.is_repeat ? number : ++number);
  return numbers;
}

std::string text_of(const pb::LayerParameter& layer, bool one_line) {
  const std::shared_ptr<Schema> schema = current_schema();
  const std::unique_ptr<protobuf::Message> message(
      schema->factory.GetPrototype(schema->pool.FindMessageTypeByName("mini.pb.LayerParameter"))
          ->New());
  MINI_CHECK(message->ParsePartialFromString(layer.SerializePartialAsString()));
  protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(one_line);
  printer.SetInitialIndentLevel(1);
  std::string text;
  MINI_CHECK(printer.PrintToString(*message, &text));
  return one_line ? cat("layer {", text, "} ") : cat("layer {\n", text, "}\n");
}

}  // namespace mini
