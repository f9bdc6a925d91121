#include "core/export/onnx/step.h"

#include <numeric>

namespace mini::onnx {

int Step::axis(const Options& block, std::string_view field) const {
  const auto given = static_cast<int>(block.integer(field));
  return given < 0 ? given + in().rank() : given;
}

Name Step::op(const std::string& type, const std::vector<Name>& inputs,
              const Attributes& attributes) const {
  return graph.node(type, inputs, attributes, 1)[0];
}

Name Step::integers(const Integers& values) const {
  return graph.constant({std::ssize(values)}, values);
}

Name Step::weight(int k, const Shape& shape) const {
  return graph.constant({shape, weights[k].values});
}

Name Step::channel_weight(int k) const {
  return weight(k, Shape{weights[k].shape.count()} + ones(in().rank() - 2));
}

Name Step::affine(Name x, float scale, float shift) const {
  if (scale != 1) x = op("Mul", {x, scalar(scale)});
  return shift != 0 ? op("Add", {x, scalar(shift)}) : x;
}

Name Step::slice(const Name& x, int axis, int64_t first, int64_t end, int64_t step) const {
  return op("Slice", {x, integers({first}), integers({end}), integers({axis}), integers({step})});
}

Name Step::reshape(const Name& x, const Integers& dims) const {
  return op("Reshape", {x, integers(dims)});
}

Name Step::shaped_as_top(const Name& x, int i) const {
  Integers dims = out(i).dims();
  for (int a = 0; a < out(i).rank(); ++a) {
    if (dims[a] != other.tops[i].shape[a]) dims[a] = -1;
  }
  return reshape(x, dims);
}

Name Step::size(int bottom, int axis) const {
  const int64_t here = in(bottom)[axis];
  if (here == other.bottoms[bottom].shape[axis]) return integers({here});
  return slice(op("Shape", {bottoms[bottom]}), 0, axis, axis + 1);
}

void Step::refuse(const std::string& message, const std::string& help) const {
  throw Error({.code = Code::config_invalid, .message = message, .help = help});
}

Integers axes_from(int first, int end) {
  Integers axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape ones(int rank) { return Shape(Integers(rank, 1)); }

}  // namespace mini::onnx
