#include "core/import/model_file.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/halves.h"
#include "core/base/limits.h"
#include "core/base/mapped_file.h"
#include "core/base/text.h"
#include "proto/onnx.pb.h"

namespace mini {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

constexpr const char* kExportAgain = "export the model again, or fetch the file again";

std::string unusable_type(int type) {
  const std::string name =
      TensorProto::DataType_IsValid(type) ? TensorProto::DataType_Name(type) : "";
  return cat("it has the type ", name.empty() ? cat(type) : lower_case(name));
}

class TensorReader {
 public:
  explicit TensorReader(std::string path) : path_(std::move(path)) {}

  // Gives the tensor's memory back as it goes.
  Given read(TensorProto& tensor) {
    const Shape shape(Integers(tensor.dims().begin(), tensor.dims().end()));
    if (shape.rank() > kMostAxes ||
        std::ranges::any_of(shape.dims(), [](int64_t n) { return n < 0; }))
      refuse(tensor, cat("has the shape ", shape));
    if (shape.count() == 0) tracked_count(shape);
    std::string raw;
    raw.swap(*tensor.mutable_raw_data());
    bytes_ = tensor.data_location() == TensorProto::EXTERNAL ? external(tensor) : raw;
    count_ = shape.count();
    Numbers n;
    const auto& words = tensor.int32_data();
    switch (tensor.data_type()) {
      case TensorProto::FLOAT: fill<float>(n.narrow, tensor, tensor.float_data()); break;
      case TensorProto::DOUBLE: fill<double>(n.narrow, tensor, tensor.double_data()); break;
      case TensorProto::FLOAT16: fill<Fp16>(n.narrow, tensor, words); break;
      case TensorProto::BFLOAT16: fill<Bf16>(n.narrow, tensor, words); break;
      case TensorProto::INT64: fill<int64_t>(n.wide, tensor, tensor.int64_data()); break;
      case TensorProto::INT32: fill<int32_t>(n.wide, tensor, words); break;
      case TensorProto::BOOL: fill<uint8_t>(n.wide, tensor, words); break;
      default: require(false, unusable_type(tensor.data_type()));
    }
    const bool integral = n.narrow.empty();
    return {shape, std::make_shared<Numbers>(std::move(n)), -1, integral};
  }

 private:
  [[noreturn]] void refuse(const TensorProto& tensor, const std::string& fact,
                           const std::string& help = kExportAgain) const {
    refuse_file(path_, cat("the tensor \"", tensor.name(), "\" of ", path_, ' ', fact), help);
  }

  template <class Stored, class T, class List>
  void fill(std::vector<T>& out, const TensorProto& tensor, const List& list) const {
    const int64_t held = list.empty() ? std::ssize(bytes_) / int64_t{sizeof(Stored)} : list.size();
    if (held != count_) refuse(tensor, cat("has ", held, " of its ", count_, " elements"));
    out.resize(count_);
    for (int64_t i = 0; i < count_; ++i) {
      Stored value{};
      if (list.empty()) {
        std::memcpy(&value, bytes_.data() + i * sizeof(Stored), sizeof(Stored));
      } else if constexpr (std::is_class_v<Stored>) {
        value.bits = static_cast<uint16_t>(list[static_cast<int>(i)]);
      } else {
        value = static_cast<Stored>(list[static_cast<int>(i)]);
      }
      out[i] = static_cast<T>(value);
    }
  }

  // A link may lead elsewhere only as a model hub's cache has it: to the folder of the model's own
  // link.
  std::string_view external(const TensorProto& tensor) {
    std::map<std::string, std::string> keys;
    for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
    const fs::path location = keys["location"];
    const fs::path folder = fs::absolute(path_).parent_path();
    const auto lies_in = [&](const fs::path& top) {
      std::error_code error;
      const fs::path rest = fs::weakly_canonical(folder / location, error).lexically_relative(top);
      return !error && !rest.empty() && *rest.begin() != "..";
    };
    std::error_code error;
    if (location.is_absolute() || std::count(location.begin(), location.end(), "..") > 0 ||
        keys["location"].find('\0') != std::string::npos ||
        (!lies_in(fs::canonical(folder, error)) &&
         !lies_in(fs::canonical(path_, error).parent_path()))) {
      refuse(tensor, cat("is said to lie in ", location.string(), ", outside the model's folder"),
             "a model's data must lie in files beside it");
    }
    const std::string path = fs::path(path_).parent_path() / location;
    require_exists(path, "file of the model's weights", "keep it beside the .onnx file");
    if (!fs::is_regular_file(path, error))
      refuse(tensor, cat("lies in ", path, ", which is no file"));
    const std::string_view all =
        files_.try_emplace(path, path, "file of the model's weights").first->second.bytes();
    const auto number = [&](const char* key, uint64_t value) {
      const std::string& text = keys[key];
      const char* end = text.data() + text.size();
      const auto [stop, problem] = std::from_chars(text.data(), end, value);
      if (!text.empty() && (stop != end || problem != std::errc()))
        refuse(tensor, cat("has the ", key, ' ', text));
      return value;
    };
    return all.substr(std::min<uint64_t>(number("offset", 0), all.size()),
                      number("length", all.size()));
  }

  std::string path_;
  std::map<std::string, MappedFile> files_;
  std::string_view bytes_;
  int64_t count_ = 0;
};

// PyTorch's newer exporter lists the modules around a node, in a field that older schemas lack. Its
// older one spells them in the node's name, as in /layer1/layer1.0/conv1/Conv.
std::string scope_of(const onnx::NodeProto& node) {
  constexpr int kMetadata = 9;
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(node.SerializeAsString())) return "";
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    onnx::StringStringEntryProto note;
    if (field.number() != kMetadata ||
        field.type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED ||
        !note.ParseFromString(field.length_delimited()) ||
        note.key() != "pkg.torch.onnx.name_scopes")
      continue;
    const std::vector<std::string> parts = split(note.value(), '\'');
    return parts.size() > 5 ? parts[parts.size() - 4] : "";
  }

  const std::string& name =
      node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
  if (name.starts_with("node_") || name.find_first_not_of("0123456789") == std::string::npos)
    return "";
  if (!name.starts_with('/')) return name.substr(0, name.rfind('/' + node.op_type()));
  std::vector<std::string> path;
  for (const std::string& part : split(name.substr(0, name.rfind('/')), '/')) {
    if (!path.empty() && part.starts_with(path.back() + '.')) path.pop_back();
    path.push_back(part);
  }
  return join(path, ".");
}

OnnxNode node_from(onnx::NodeProto& node, TensorReader& tensors) {
  const bool own = node.domain().empty() || node.domain() == "ai.onnx";
  OnnxNode made{own ? node.op_type() : node.domain() + '.' + node.op_type(),
                node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name(),
                scope_of(node),
                {node.input().begin(), node.input().end()},
                {node.output().begin(), node.output().end()}};
  for (onnx::AttributeProto& given : *node.mutable_attribute()) {
    OnnxAttribute& attribute = made.attributes[given.name()];
    attribute.integers.assign(given.ints().begin(), given.ints().end());
    attribute.reals.assign(given.floats().begin(), given.floats().end());
    if (given.type() == onnx::AttributeProto::INT) attribute.integers = {given.i()};
    if (given.type() == onnx::AttributeProto::FLOAT) attribute.reals = {given.f()};
    if (given.type() == onnx::AttributeProto::STRING) attribute.text = given.s();
    try {
      if (given.has_t()) attribute.tensor = tensors.read(*given.mutable_t());
    } catch (const Refusal& refusal) {
      attribute.text = refusal.reason;
    }
  }
  return made;
}

OnnxInput input_from(const onnx::ValueInfoProto& info) {
  const auto& tensor = info.type().tensor_type();
  const int type = tensor.elem_type();
  OnnxInput input{info.name(), {}, type == kInt64 || type == kInt32 || type == kBool};
  require(info.type().has_tensor_type(), "it is not a tensor");
  require(input.integral || type == kFloat || type == kHalf || type == kBrainHalf,
          unusable_type(type));
  if (!tensor.has_shape()) return input;
  Integers& dims = input.dims.emplace();
  const auto is_batch = [](const auto& dim) {
    return lower_case(dim.dim_param()).starts_with("batch");
  };
  const bool named = std::ranges::any_of(tensor.shape().dim(), is_batch);
  for (const auto& dim : tensor.shape().dim()) {
    require(!dim.has_dim_value() || dim.dim_value() != 0, "it is empty");
    dims.push_back(dim.dim_value() > 0                      ? dim.dim_value()
                   : (named ? is_batch(dim) : dims.empty()) ? -1
                                                            : 0);
  }
  return input;
}

}  // namespace

OnnxModel OnnxModel::read(const std::string& path) {
  onnx::ModelProto file;
  {
    const MappedFile mapped(path, "ONNX file");
    const std::string_view bytes = mapped.bytes();
    if (std::ssize(bytes) > kLargestFile ||
        !file.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
        file.graph().output().empty()) {
      refuse_file(path, cat(path, " is not a whole ONNX model"),
                  "in PyTorch, torch.onnx.export writes one (docs/import.md)");
    }
  }
  onnx::GraphProto& graph = *file.mutable_graph();
  OnnxModel model{path, fs::path(path).stem()};
  for (const auto& set : file.opset_import()) {
    if (set.domain().empty() || set.domain() == "ai.onnx") model.opset = set.version();
  }
  for (const auto& note : file.metadata_props()) {
    if (note.key() == "minitrain.recipe") model.recipe = note.value();
  }

  TensorReader tensors(path);
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    try {
      Given& constant = model.constants[tensor.name()] = tensors.read(tensor);
      constant.name = tensor.name();
      constant.learnt = !constant.integral;
    } catch (const Refusal& refusal) {
      model.unusable[tensor.name()] = refusal.reason;
    }
  }
  for (const onnx::ValueInfoProto& info : graph.input()) {
    if (model.constants.contains(info.name()) || model.unusable.contains(info.name())) continue;
    try {
      model.inputs.push_back(input_from(info));
    } catch (const Refusal& refusal) {
      model.unusable[info.name()] = refusal.reason;
    }
  }
  for (const onnx::ValueInfoProto& info : graph.output()) model.outputs.push_back(info.name());
  for (onnx::NodeProto& node : *graph.mutable_node())
    model.nodes.push_back(node_from(node, tensors));
  return model;
}

}  // namespace mini
