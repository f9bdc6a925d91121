// One layer on its way into an ONNX graph, and the table of the functions that take it there.
#pragma once

#include <functional>

#include "core/export/onnx/graph.h"
#include "core/net/node.h"

namespace mini::onnx {

struct Step {
  Graph& graph;
  const Node& node;
  const Node& other;  // the same at another batch size: axes that differ are free
  const std::vector<Array>& weights;
  std::vector<Name> bottoms;

  Options options(std::string_view block) const { return node.spec.options.child(block); }
  const Shape& in(int i = 0) const { return node.bottoms[i].shape; }
  const Shape& out(int i = 0) const { return node.tops[i].shape; }

  // The axis of bottom 0 that an option names, counted from 0.
  int axis(const Options& block, std::string_view field = "axis") const;

  Name op(const std::string& type, const std::vector<Name>& inputs,
          const Attributes& attributes = {}) const;
  Name scalar(float value) const { return graph.constant(Array{{}, {value}}); }
  Name integers(const Integers& values) const;
  Name weight(int k) const { return graph.constant(weights[k]); }
  Name weight(int k, const Shape& shape) const;
  Name channel_weight(int k) const;  // shaped to broadcast along axis 1 of bottom 0

  Name affine(Name x, float scale, float shift) const;  // with no node for a 1 or a 0
  Name slice(const Name& x, int axis, int64_t first, int64_t end, int64_t step = 1) const;
  Name reshape(const Name& x, const Integers& dims) const;
  Name shaped_as_top(const Name& x, int i = 0) const;

  // The size of an axis of a bottom, as a tensor of one integer, whether it is free or not.
  Name size(int bottom, int axis) const;

  [[noreturn]] void refuse(const std::string& message, const std::string& help) const;
};

// Returns the tensor of each top.
using Tops = std::vector<Name>;
using Form = std::function<Tops(const Step&)>;
using Forms = std::map<std::string, Form>;  // by layer type

Forms dense_forms();
Forms neuron_forms();
Forms recurrent_forms();
Forms shape_forms();
Forms vision_forms();

Integers axes_from(int first, int end);
Shape ones(int rank);

}  // namespace mini::onnx
