// Mish, from Misra, 2019: a smooth ReLU that dips a little below 0.
#include "layers/neuron/pointwise.h"
#include "layers/neuron/sigmoid.h"

namespace mini {
namespace {

struct Mish {
  static Mish from(Setup& /*s*/, Port /*x*/) { return {}; }

  // The softplus is written so that no large x overflows it.
  MINI_KERNEL static float gate(float x) { return tanhf(rectify(x) + log1pf(expf(-fabsf(x)))); }
  MINI_KERNEL float operator()(float x) const { return x * gate(x); }
  MINI_KERNEL float gradient(float dy, float x) const {
    const float g = gate(x);
    return dy * (g + x * (1 - g * g) * sigmoid(x));
  }

  static OnnxWriter::Name to_onnx(OnnxWriter& w, const OnnxWriter::Name& x) {
    return w.op("Mul", {x, w.op("Tanh", {w.op("Softplus", {x})})});
  }
};

MINI_REGISTER_LAYER("Mish", Pointwise<Mish>)
    .doc("`y = x * tanh(log(1 + exp(x)))`.")
    .example("", {{3, 7}});

}  // namespace
}  // namespace mini
