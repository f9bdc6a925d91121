// Mish, from Misra, 2019: a smooth ReLU that dips a little below 0.
#include "core/import/reader.h"
#include "layers/neuron/pointwise.h"

namespace mini {
namespace {

struct Mish {
  static Mish from(Setup& /*s*/, Port /*x*/) { return {}; }

  // The softplus is written so that no large x overflows it.
  static Term gate(Term x) { return tanh(rectify(x) + log1p(exp(-abs(x)))); }

  Term operator()(Term x) const { return x * gate(x); }

  static Term gradient(Term dy, Term x) {
    return dy * (gate(x) + x * (1 - gate(x) * gate(x)) * sigmoid(x));
  }

  static OnnxWriter::Name to_onnx(OnnxWriter& w, const OnnxWriter::Name& x) {
    return w.op("Mul", {x, w.op("Tanh", {w.op("Softplus", {x})})});
  }
};

MINI_REGISTER_LAYER("Mish", Pointwise<Mish>)
    .doc("`y = x * tanh(log(1 + exp(x)))`.")
    .example("", {{3, 7}});

MINI_REGISTER_IMPORT({"Mish(x)", "Mul(x, Tanh(Softplus(x)))"},
                     [](OnnxReader& r) { return r.net.add_by_element("Mish", r["x"]); });

}  // namespace
}  // namespace mini
