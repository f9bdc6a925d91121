// An ONNX graph as it is written, node by node. It keeps ONNX's schema to one file.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>

#include "core/net/onnx_writer.h"

namespace mini::onnx {

// Every runtime in use reads this one, and it is the first whose Softmax is Caffe's.
constexpr int kOpset = 13;

using Name = OnnxWriter::Name;

// An axis of an input or an output: its size, or a symbol, which is empty for an unknown size.
using Axis = std::variant<int64_t, std::string>;

class ModelProto;

class LayerGraph : public OnnxWriter::Graph {
 public:
  virtual void enter(const std::string& layer) = 0;  // what is added from now on is this layer's
};

class Graph : public LayerGraph {
 public:
  // No tensor gets one of the `reserved` names but through input() and rename().
  explicit Graph(std::set<Name> reserved);
  ~Graph() override;

  void enter(const std::string& layer) override { scope_ = layer; }

  std::vector<Name> node(const std::string& type, const std::vector<Name>& inputs,
                         const OnnxWriter::Attributes& attributes, int outputs) override;
  Name constant(const Array& array) override;
  Name constant(const Shape& shape, const Integers& values) override;

  // False if the tensor is not a node's output, or has been renamed before.
  bool rename(const Name& tensor, const Name& name);
  Name unused_name(const std::string& stem);

  void input(const Name& name, const std::vector<Axis>& axes);
  void output(const Name& name, const std::vector<Axis>& axes);

  void write(const std::string& path, const std::string& name, const std::string& description,
             const std::string& recipe);

 private:
  std::unique_ptr<ModelProto> model_;
  std::string scope_;
  std::set<Name> taken_;
  std::map<std::string, int> uses_;  // of each stem
  std::map<Name, Name> computed_;    // the nodes' outputs, and their names in the file
};

}  // namespace mini::onnx
