// One layer's view of the ONNX graph that its net is being exported to. The operators are those of
// opset 13, and docs/custom-layers.md shows how to use this.
#pragma once

#include "core/config/options.h"
#include "core/tensor/array.h"

namespace mini {

struct Node;

using Integers = std::vector<int64_t>;

Integers axes_from(int first, int end);
Shape ones(int rank);

class OnnxWriter {
 public:
  using Name = std::string;  // of a tensor
  using Names = std::vector<Name>;

  struct Attribute {
    enum class Kind : uint8_t { integer, real, integers, text };

    Attribute(const char* key, int value) : Attribute(key, int64_t{value}) {}
    Attribute(const char* key, int64_t value) : name(key), kind(Kind::integer), integers{value} {}
    Attribute(const char* key, double value) : name(key), kind(Kind::real), real(value) {}
    Attribute(const char* key, Integers values)
        : name(key), kind(Kind::integers), integers(std::move(values)) {}
    Attribute(const char* key, const char* value) : name(key), kind(Kind::text), text(value) {}

    std::string name;
    Kind kind;
    Integers integers;
    double real = 0;
    std::string text;
  };
  using Attributes = std::vector<Attribute>;

  class Graph {
   public:
    virtual ~Graph() = default;
    virtual Names node(const std::string& type, const Names& inputs, const Attributes& attributes,
                       int outputs) = 0;
    virtual Name constant(const Array& array) = 0;
    virtual Name constant(const Shape& shape, const Integers& values) = 0;
  };

  // `other` is the same layer at another batch size, and perhaps at another size of the images: the
  // axes that differ are free.
  OnnxWriter(Graph& of_graph, const Node& node, const Node& other,
             const std::vector<Array>& weights, Names bottoms);

  const Name& bottom(int i) const { return bottoms_.at(i); }
  const Names& bottoms() const { return bottoms_; }
  void top(int i, Name tensor) { tops_.at(i) = std::move(tensor); }
  void tops(Names tensors) { tops_ = std::move(tensors); }
  const Names& tops() const { return tops_; }

  Options options(std::string_view block) const;
  const Shape& in(int bottom = 0) const;
  const Shape& out(int top = 0) const;
  bool is_free(int top, int axis) const;  // its size follows the input's

  // The axis of bottom 0 that an option names, counted from 0.
  int axis(const Options& block, std::string_view field = "axis") const;

  // A node with one output. Graph::node() makes those with more.
  Name op(const std::string& type, const Names& inputs, const Attributes& attributes = {}) const;

  Name scalar(float value) const { return graph.constant(Array{{}, {value}}); }
  Name integers(const Integers& values) const;
  Name param(int k) const { return graph.constant(weights_.at(k)); }
  Name param(int k, const Shape& shape) const;
  Name channel_param(int k) const;  // shaped to broadcast along axis 1 of bottom 0
  const Shape& param_shape(int k) const { return weights_.at(k).shape; }

  Name as_indices(const Name& x) const;
  Name as_floats(const Name& x) const;
  Name affine(Name x, float scale, float shift) const;   // with no node for a 1 or a 0
  Name mean(const Name& x, const Integers& axes) const;  // which stay, with the size 1
  Name slice(const Name& x, int axis, int64_t first, int64_t end, int64_t step = 1) const;
  Name reshape(const Name& x, const Integers& dims) const;
  Name shaped_as_top(const Name& x, int i = 0) const;

  // The size of an axis of a bottom, as a tensor of one integer, whether it is free or not.
  Name size(int bottom, int axis) const;

  [[noreturn]] void refuse(const std::string& message, const std::string& help) const;

  Graph& graph;

 private:
  friend class Layer;

  const Node& node_;
  const Node& other_;
  const std::vector<Array>& weights_;
  Names bottoms_, tops_;
};

}  // namespace mini
