#include "core/export/onnx_graph.h"

#include <bit>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "proto/onnx.pb.h"

namespace mini::onnx {
namespace {

constexpr int kIrVersion = 7;  // the one that came with kOpset

void set(AttributeProto& attribute, const OnnxWriter::Attribute& given) {
  using Kind = OnnxWriter::Attribute::Kind;
  attribute.set_name(given.name);
  switch (given.kind) {
    case Kind::integer:
      attribute.set_type(AttributeProto::INT);
      return attribute.set_i(given.integers[0]);
    case Kind::real:
      attribute.set_type(AttributeProto::FLOAT);
      return attribute.set_f(static_cast<float>(given.real));
    case Kind::integers:
      attribute.set_type(AttributeProto::INTS);
      return attribute.mutable_ints()->Add(given.integers.begin(), given.integers.end());
    case Kind::text: attribute.set_type(AttributeProto::STRING); return attribute.set_s(given.text);
  }
}

template <class T>
Name fill(TensorProto& tensor, const Name& name, const Shape& shape, const std::vector<T>& values) {
  static_assert(std::endian::native == std::endian::little, "as raw_data is");
  MINI_CHECK(shape.count() == std::ssize(values));
  tensor.set_name(name);
  tensor.set_data_type(std::is_same_v<T, float> ? TensorProto::FLOAT : TensorProto::INT64);
  tensor.mutable_dims()->Add(shape.dims().begin(), shape.dims().end());
  tensor.set_raw_data(values.data(), values.size() * sizeof(T));
  return name;
}

void declare(ValueInfoProto& value, const Name& name, const std::vector<Axis>& axes) {
  value.set_name(name);
  TypeProto::Tensor& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(TensorProto::FLOAT);
  TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Axis& axis : axes) {
    TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (const int64_t* size = std::get_if<int64_t>(&axis)) {
      dim.set_dim_value(*size);
    } else if (!std::get<std::string>(axis).empty()) {
      dim.set_dim_param(std::get<std::string>(axis));
    }
  }
}

}  // namespace

Graph::Graph(std::set<Name> reserved)
    : model_(std::make_unique<ModelProto>()), taken_(std::move(reserved)) {}

Graph::~Graph() = default;

Name Graph::unused_name(const std::string& stem) {
  for (;;) {
    const int use = ++uses_[stem];
    Name name = use == 1 ? stem : cat(stem, '_', use);
    if (taken_.insert(name).second) return name;
  }
}

std::vector<Name> Graph::node(const std::string& type, const std::vector<Name>& inputs,
                              const OnnxWriter::Attributes& attributes, int outputs) {
  NodeProto& added = *model_->mutable_graph()->add_node();
  added.set_op_type(type);
  for (const Name& input : inputs) added.add_input(input);
  for (const OnnxWriter::Attribute& attribute : attributes) set(*added.add_attribute(), attribute);
  std::vector<Name> names;
  for (int i = 0; i < outputs; ++i) {
    const Name& name = names.emplace_back(unused_name(cat(scope_, '/', type)));
    added.add_output(name);
    computed_[name] = name;
  }
  added.set_name(names[0]);
  return names;
}

Name Graph::constant(const Array& array) {
  return fill(*model_->mutable_graph()->add_initializer(), unused_name(scope_ + "/values"),
              array.shape, array.values);
}

Name Graph::constant(const Shape& shape, const Integers& values) {
  return fill(*model_->mutable_graph()->add_initializer(), unused_name(scope_ + "/integers"), shape,
              values);
}

bool Graph::rename(const Name& tensor, const Name& name) {
  const auto found = computed_.find(tensor);
  if (found == computed_.end() || found->second != tensor) return false;
  found->second = name;
  return true;
}

void Graph::input(const Name& name, const std::vector<Axis>& axes) {
  declare(*model_->mutable_graph()->add_input(), name, axes);
}

void Graph::output(const Name& name, const std::vector<Axis>& axes) {
  declare(*model_->mutable_graph()->add_output(), name, axes);
}

void Graph::write(const std::string& path, const std::string& name, const std::string& description,
                  const std::string& recipe) {
  for (NodeProto& node : *model_->mutable_graph()->mutable_node()) {
    for (auto* tensors : {node.mutable_input(), node.mutable_output()}) {
      for (Name& tensor : *tensors) {
        if (computed_.contains(tensor)) tensor = computed_[tensor];
      }
    }
  }
  model_->set_ir_version(kIrVersion);
  model_->add_opset_import()->set_version(kOpset);
  model_->set_producer_name("minitrain");
  model_->set_doc_string(description);
  StringStringEntryProto& entry = *model_->add_metadata_props();
  entry.set_key("minitrain.recipe");
  entry.set_value(recipe);
  model_->mutable_graph()->set_name(name.empty() ? "net" : name);
  if (const size_t bytes = model_->ByteSizeLong(); bytes > INT32_MAX) {
    throw Error({.code = Code::size_overflow,
                 .message = cat(path, " would hold ", byte_size(static_cast<double>(bytes)),
                                ", and an ONNX file holds less than 2 GiB"),
                 .help = "export a part of the net with --outputs"});
  }
  write_file(path, model_->SerializeAsString());
}

}  // namespace mini::onnx
