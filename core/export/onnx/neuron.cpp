// The ONNX forms of the layers that work element by element.
#include <cmath>

#include "core/export/onnx/step.h"

namespace mini::onnx {
namespace {

Form plainly(const std::string& type) {
  return [type](const Step& s) { return Tops{s.op(type, s.bottoms)}; };
}

Tops relu(const Step& s) {
  const float slope = s.options("relu_param").real("negative_slope");
  return {slope == 0 ? s.op("Relu", s.bottoms) : s.op("LeakyRelu", s.bottoms, {{"alpha", slope}})};
}

Tops relu6(const Step& s) {
  const float slope = s.options("relu6_param").real("negative_slope");
  if (slope == 0) return {s.op("Clip", {s.bottoms[0], s.scalar(0), s.scalar(6)})};
  return {s.op("LeakyRelu", {s.op("Min", {s.bottoms[0], s.scalar(6)})}, {{"alpha", slope}})};
}

Tops prelu(const Step& s) { return {s.op("PRelu", {s.bottoms[0], s.channel_weight(0)})}; }

Tops elu(const Step& s) {
  return {s.op("Elu", s.bottoms, {{"alpha", s.options("elu_param").real("alpha")}})};
}

Tops swish(const Step& s) {
  const Name scaled = s.affine(s.bottoms[0], s.options("swish_param").real("beta"), 0);
  return {s.op("Mul", {s.bottoms[0], s.op("Sigmoid", {scaled})})};
}

Tops clip(const Step& s) {
  const Options o = s.options("clip_param");
  return {s.op("Clip", {s.bottoms[0], s.scalar(o.real("min")), s.scalar(o.real("max"))})};
}

Tops threshold(const Step& s) {
  const Name edge = s.scalar(s.options("threshold_param").real("threshold"));
  return {s.op("Cast", {s.op("Greater", {s.bottoms[0], edge})}, {{"to", kFloat}})};
}

float log_of_base(const Options& o) { return o.real("base") == -1 ? 1 : std::log(o.real("base")); }

Tops exponential(const Step& s) {
  const Options o = s.options("exp_param");
  const float factor = log_of_base(o);
  return {
      s.op("Exp", {s.affine(s.bottoms[0], factor * o.real("scale"), factor * o.real("shift"))})};
}

Tops logarithm(const Step& s) {
  const Options o = s.options("log_param");
  const Name natural = s.op("Log", {s.affine(s.bottoms[0], o.real("scale"), o.real("shift"))});
  return {s.affine(natural, 1 / log_of_base(o), 0)};
}

Tops power(const Step& s) {
  const Options o = s.options("power_param");
  const Name base = s.affine(s.bottoms[0], o.real("scale"), o.real("shift"));
  return {o.real("power") == 1 ? base : s.op("Pow", {base, s.scalar(o.real("power"))})};
}

Tops dropout(const Step& s) {
  if (s.node.spec.phase == Phase::train)
    s.refuse("Dropout that stays random has no ONNX form", "remove the layer's phase: TRAIN");
  return s.bottoms;
}

Tops eltwise(const Step& s) {
  const Options o = s.options("eltwise_param");
  const std::string operation = o.text("operation");
  const std::string type = operation == "SUM" ? "Add" : operation == "PROD" ? "Mul" : "Max";
  std::vector<float> factors = o.reals("coeff");
  factors.resize(s.bottoms.size(), 1);
  Name y = s.affine(s.bottoms[0], factors[0], 0);
  for (size_t i = 1; i < factors.size(); ++i)
    y = s.op(type, {y, s.affine(s.bottoms[i], factors[i], 0)});
  return {y};
}

// Caffe lines an operand up at `axis` and ONNX at the last one, so it gets trailing axes of 1.
Tops scale_or_bias(const Step& s) {
  const bool scales = s.node.spec.type == "Scale";
  const Options o = s.options(scales ? "scale_param" : "bias_param");
  const bool given = s.bottoms.size() > 1;
  const Shape span = given ? s.in(1) : s.weights[0].shape;
  const int trailing = span.rank() == 0 ? 0 : s.in().rank() - s.axis(o) - span.rank();
  Name operand = given ? s.bottoms[1] : s.weight(0, span + ones(trailing));
  if (given && trailing > 0) {
    operand =
        s.op("Unsqueeze", {operand, s.integers(axes_from(span.rank(), span.rank() + trailing))});
  }
  const Name y = s.op(scales ? "Mul" : "Add", {s.bottoms[0], operand});
  if (!scales || !o.flag("bias_term")) return {y};
  return {s.op("Add", {y, s.weight(given ? 0 : 1, span + ones(trailing))})};
}

}  // namespace

Forms neuron_forms() {
  return {{"AbsVal", plainly("Abs")},
          {"Bias", scale_or_bias},
          {"BNLL", plainly("Softplus")},
          {"Clip", clip},
          {"Dropout", dropout},
          {"Eltwise", eltwise},
          {"ELU", elu},
          {"Exp", exponential},
          {"Log", logarithm},
          {"Power", power},
          {"PReLU", prelu},
          {"ReLU", relu},
          {"ReLU6", relu6},
          {"Scale", scale_or_bias},
          {"Sigmoid", plainly("Sigmoid")},
          {"Swish", swish},
          {"TanH", plainly("Tanh")},
          {"Threshold", threshold}};
}

}  // namespace mini::onnx
