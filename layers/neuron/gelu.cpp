// GELU, from Hendrycks and Gimpel, 2016.
#include "core/formula/formula.h"
#include "core/import/reader.h"
#include "layers/neuron/pointwise.h"

namespace mini {
namespace {

struct Gelu {
  static constexpr float kRootHalf = 0.70710678F;
  static constexpr float kPeak = 0.39894228F;  // of the normal density
  static constexpr float kLinear = 4 * kPeak;
  static constexpr float kCubic = 0.044715F * kLinear;

  bool approximates;

  static Gelu from(Setup& s, Port /*x*/) { return {s.options("gelu_param").flag("tanh")}; }

  // (1 + tanh(u)) / 2 is the sigmoid of 2 u.
  Term gate(Term x) const {
    return approximates ? sigmoid(x * (kLinear + kCubic * x * x))
                        : 0.5F + 0.5F * erf(kRootHalf * x);
  }

  // The approximation is a verb of its own, since a product can take it on the way.
  Term operator()(Term x) const {
    return approximates ? Formula::current().elementwise(Verb::gelu, {x}) : x * gate(x);
  }

  Term gradient(Term dy, Term x) const {
    const Term slope = approximates ? gate(x) * (1 - gate(x)) * (kLinear + 3 * kCubic * x * x)
                                    : kPeak * exp(-0.5F * x * x);
    return dy * (gate(x) + x * slope);
  }

  OnnxWriter::Name to_onnx(OnnxWriter& w, const OnnxWriter::Name& x) const {
    const auto curve =
        approximates
            ? w.op("Tanh",
                   {w.op("Mul", {x, w.affine(w.op("Mul", {x, x}), kCubic / 2, kLinear / 2)})})
            : w.op("Erf", {w.affine(x, kRootHalf, 0)});
    return w.op("Mul", {x, w.affine(curve, 0.5F, 0.5F)});
  }
};

MINI_REGISTER_LAYER("GELU", Pointwise<Gelu>)
    .options("gelu_param", {{"tanh", false}})
    .doc(
        "`y = x * (1 + erf(x / sqrt(2))) / 2`. With `tanh` it is the approximation that GPT-2 "
        "uses, "
        "`y = x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.")
    .example("", {{3, 7}})
    .example("gelu_param { tanh: true }", {{2, 3, 5}});

Given as_gelu(OnnxReader& r, const Given& x, bool approximates) {
  return r.net.add_by_element("GELU", x, approximates ? "gelu_param { tanh: true }" : "");
}

// The ways in which exporters write x (1 + curve) / 2.
std::vector<std::string> halves_of(const std::vector<std::string>& curves) {
  std::vector<std::string> all;
  for (const std::string& curve : curves) {
    all.insert(
        all.end(),
        {"Mul(Mul(x, Add(" + curve + ", 1)), 0.5)", "Mul(Mul(x, 0.5), Add(" + curve + ", 1))",
         "Mul(x, Mul(Add(" + curve + ", 1), 0.5))", "Mul(x, Add(Mul(" + curve + ", 0.5), 0.5))"});
  }
  return all;
}

MINI_REGISTER_IMPORT({"Gelu"}, [](OnnxReader& r) {
  const std::string form = r.text("approximate", "none");
  require(form == "none" || form == "tanh", cat("its approximation ", form, " is unknown"));
  return as_gelu(r, r.in(), form == "tanh");
});
MINI_REGISTER_IMPORT(halves_of({"Erf(Div(x, 1.4142135))", "Erf(Mul(x, 0.70710678))"}),
                     [](OnnxReader& r) { return as_gelu(r, r["x"], false); });
MINI_REGISTER_IMPORT(halves_of({"Tanh(Mul(Add(x, Mul(Pow(x, 3), 0.044715)), 0.79788456))",
                                "Tanh(Mul(Add(x, Mul(Mul(x, Mul(x, x)), 0.044715)), 0.79788456))",
                                "Tanh(Mul(x, Add(Mul(Mul(x, x), 0.035677408), 0.79788456)))"}),
                     [](OnnxReader& r) { return as_gelu(r, r["x"], true); });

}  // namespace
}  // namespace mini
