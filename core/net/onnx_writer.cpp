#include "core/net/onnx_writer.h"

#include <algorithm>
#include <numeric>

#include "core/net/node.h"

namespace mini {
namespace {

using Name = OnnxWriter::Name;

// TensorProto.DataType
constexpr int kFloat = 1;
constexpr int kInt64 = 7;

}  // namespace

Integers axes_from(int first, int end) {
  Integers axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape ones(int rank) { return Shape(Integers(rank, 1)); }

OnnxWriter::OnnxWriter(Graph& of_graph, const Node& node, const Node& other,
                       const std::vector<Array>& weights, Names bottoms)
    : graph(of_graph),
      node_(node),
      other_(other),
      weights_(weights),
      bottoms_(std::move(bottoms)),
      tops_(node.tops.size()) {}

Options OnnxWriter::options(std::string_view block) const {
  return node_.spec.options.child(block);
}
const Shape& OnnxWriter::in(int bottom) const { return node_.bottoms.at(bottom).shape; }
const Shape& OnnxWriter::out(int top) const { return node_.tops.at(top).shape; }

bool OnnxWriter::is_free(int top, int axis) const {
  return out(top)[axis] != other_.tops[top].shape[axis];
}

int OnnxWriter::axis(const Options& block, std::string_view field) const {
  const auto given = static_cast<int>(block.integer(field));
  return given < 0 ? given + in().rank() : given;
}

Name OnnxWriter::op(const std::string& type, const Names& inputs,
                    const Attributes& attributes) const {
  return graph.node(type, inputs, attributes, 1)[0];
}

Name OnnxWriter::integers(const Integers& values) const {
  return graph.constant({std::ssize(values)}, values);
}

Name OnnxWriter::param(int k, const Shape& shape) const {
  return graph.constant({shape, weights_.at(k).values});
}

Name OnnxWriter::channel_param(int k) const {
  return param(k, Shape{param_shape(k).count()} + ones(in().rank() - 2));
}

Name OnnxWriter::as_indices(const Name& x) const { return op("Cast", {x}, {{"to", kInt64}}); }
Name OnnxWriter::as_floats(const Name& x) const { return op("Cast", {x}, {{"to", kFloat}}); }

Name OnnxWriter::affine(Name x, float scale, float shift) const {
  if (scale != 1) x = op("Mul", {x, scalar(scale)});
  return shift != 0 ? op("Add", {x, scalar(shift)}) : x;
}

// Over no axes a value is its own mean; ONNX would take all of them.
Name OnnxWriter::mean(const Name& x, const Integers& axes) const {
  return axes.empty() ? x : op("ReduceMean", {x}, {{"axes", axes}});
}

Name OnnxWriter::slice(const Name& x, int axis, int64_t first, int64_t end, int64_t step) const {
  return op("Slice", {x, integers({first}), integers({end}), integers({axis}), integers({step})});
}

Name OnnxWriter::reshape(const Name& x, const Integers& dims) const {
  return op("Reshape", {x, integers(dims)});
}

Name OnnxWriter::shaped_as_top(const Name& x, int i) const {
  Integers dims = out(i).dims();
  for (int a = 0; a < out(i).rank(); ++a) {
    if (is_free(i, a)) dims[a] = -1;
  }
  if (std::ranges::count(dims, -1) > 1)
    refuse("the top has several free axes", "fix the input's size");
  return reshape(x, dims);
}

Name OnnxWriter::size(int bottom, int axis) const {
  const int64_t here = in(bottom)[axis];
  if (here == other_.bottoms[bottom].shape[axis]) return integers({here});
  return slice(op("Shape", {bottoms_[bottom]}), 0, axis, axis + 1);
}

void OnnxWriter::refuse(const std::string& message, const std::string& help) const {
  throw Error({.code = Code::config_invalid, .message = message, .help = help});
}

void Layer::to_onnx(OnnxWriter& w) const {
  const Node& node = w.node_;
  if (!node.aliases()) {
    w.refuse(node.spec.type + " has no ONNX form",
             "end the net before this layer with --outputs, or export to a .prototxt");
  }
  for (int i = 0; i < std::ssize(node.tops); ++i) {
    const int from = node.tops[i].alias_of;
    const bool same =
        w.in(from) == w.out(i) && w.other_.bottoms[from].shape == w.other_.tops[i].shape;
    w.top(i, same ? w.bottom(from) : w.shaped_as_top(w.bottom(from), i));
  }
}

}  // namespace mini
