// The ONNX forms of products, look-ups and the layers that sum up or rank.
#include "core/export/onnx/step.h"

namespace mini::onnx {
namespace {

Tops inner_product(const Step& s) {
  const Options o = s.options("inner_product_param");
  const int axis = s.axis(o);
  const bool is_matrix = axis == 1 && s.in().rank() == 2;
  std::vector<Name> inputs = {
      is_matrix ? s.bottoms[0] : s.op("Flatten", s.bottoms, {{"axis", axis}}), s.weight(0)};
  if (o.flag("bias_term")) inputs.push_back(s.weight(1));
  const Name y = s.op("Gemm", inputs, {{"transB", o.flag("transpose") ? 0 : 1}});
  return {axis == 1 ? y : s.shaped_as_top(y)};
}

Tops embed(const Step& s) {
  const Name rows = s.op("Gather", {s.weight(0), s.op("Cast", s.bottoms, {{"to", kInt64}})});
  return {s.weights.size() > 1 ? s.op("Add", {rows, s.weight(1)}) : rows};
}

Tops softmax(const Step& s) {
  return {s.op("Softmax", s.bottoms, {{"axis", s.axis(s.options("softmax_param"))}})};
}

Tops reduction(const Step& s) {
  const Options o = s.options("reduction_param");
  const std::string operation = o.text("operation");
  const Integers axes = axes_from(s.axis(o), s.in().rank());
  const std::string type = operation == "ASUM"    ? "ReduceL1"
                           : operation == "SUMSQ" ? "ReduceSumSquare"
                                                  : "ReduceMean";
  const Name y = operation == "SUM"
                     ? s.op("ReduceSum", {s.bottoms[0], s.integers(axes)}, {{"keepdims", 0}})
                     : s.op(type, s.bottoms, {{"axes", axes}, {"keepdims", 0}});
  return {s.affine(y, o.real("coeff"), 0)};
}

// Over no axes a value is its own mean; ONNX would take all of them.
Name mean_over(const Step& s, const Name& x, const Integers& axes) {
  return axes.empty() ? x : s.op("ReduceMean", {x}, {{"axes", axes}});
}

Name centred(const Step& s, const Integers& axes) {
  return s.op("Sub", {s.bottoms[0], mean_over(s, s.bottoms[0], axes)});
}

Tops mvn(const Step& s) {
  const Options o = s.options("mvn_param");
  const Integers axes = axes_from(o.flag("across_channels") ? 1 : 2, s.in().rank());
  const Name x = centred(s, axes);
  if (!o.flag("normalize_variance")) return {x};
  const Name deviation = s.op("Sqrt", {mean_over(s, s.op("Mul", {x, x}), axes)});
  return {s.op("Div", {x, s.affine(deviation, 1, o.real("eps"))})};
}

Tops normalize(const Step& s) {
  const Options o = s.options("norm_param");
  const Integers axes = axes_from(1, o.flag("across_spatial") ? s.in().rank() : 2);
  const Name squares = s.op("ReduceSumSquare", s.bottoms, {{"axes", axes}});
  const Name unit =
      s.op("Div", {s.bottoms[0], s.op("Sqrt", {s.affine(squares, 1, o.real("eps"))})});
  return {s.op("Mul", {unit, s.channel_weight(0)})};
}

// Stored statistics have been folded, so this one takes the batch's.
Tops batch_norm(const Step& s) {
  Integers axes = axes_from(0, s.in().rank());
  std::erase(axes, 1);
  const Name x = centred(s, axes);
  const Name variance = mean_over(s, s.op("Mul", {x, x}), axes);
  const float eps = s.options("batch_norm_param").real("eps");
  return {s.op("Div", {x, s.op("Sqrt", {s.affine(variance, 1, eps)})})};
}

// A tie goes to the highest index in Caffe and to the lowest in TopK, so the axis is reversed.
Tops arg_max(const Step& s) {
  const Options o = s.options("argmax_param");
  const bool flat = !o.has("axis");
  const bool values = o.flag("out_max_val");
  const int axis = flat ? 1 : s.axis(o);
  const Name x = flat ? s.op("Flatten", s.bottoms) : s.bottoms[0];
  const Tops best =
      s.graph.node("TopK", {s.slice(x, axis, -1, INT64_MIN, -1), s.integers({o.integer("top_k")})},
                   {{"axis", axis}}, 2);
  if (values && !flat) return {best[0]};
  const Name size = flat ? s.integers({s.in().count(1)}) : s.size(0, axis);
  const Name last = s.op("Sub", {size, s.integers({1})});
  const Name indices = s.op("Cast", {s.op("Sub", {last, best[1]})}, {{"to", kFloat}});
  if (!flat) return {indices};
  return {s.shaped_as_top(values ? s.op("Concat", {indices, best[0]}, {{"axis", 1}}) : indices)};
}

}  // namespace

Forms dense_forms() {
  return {{"ArgMax", arg_max},
          {"BatchNorm", batch_norm},
          {"Embed", embed},
          {"InnerProduct", inner_product},
          {"MVN", mvn},
          {"Normalize", normalize},
          {"Reduction", reduction},
          {"Softmax", softmax}};
}

}  // namespace mini::onnx
