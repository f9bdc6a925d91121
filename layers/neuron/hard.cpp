// HardSigmoid and HardSwish, the piecewise forms that MobileNet v3 uses.
#include "core/import/reader.h"
#include "layers/neuron/pointwise.h"

namespace mini {
namespace {

struct HardSigmoid {
  float alpha = 1.0F / 6;
  float beta = 0.5F;

  static HardSigmoid from(Setup& s, Port /*x*/) {
    const Options o = s.options("hard_sigmoid_param");
    return {o.has("alpha") ? o.real("alpha") : 1.0F / 6, o.real("beta")};
  }
  Term line(Term x) const { return alpha * x + beta; }
  Term operator()(Term x) const { return min(max(line(x), 0), 1); }

  Term gradient(Term dy, Term x) const { return choose(line(x) > 0 && line(x) < 1, alpha * dy, 0); }

  OnnxWriter::Name to_onnx(OnnxWriter& w, const OnnxWriter::Name& x) const {
    return w.op("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
  }
};
MINI_REGISTER_LAYER("HardSigmoid", Pointwise<HardSigmoid>)
    .options("hard_sigmoid_param", {{"alpha", Field::Kind::real}, {"beta", 0.5}})
    .doc("`y = min(max(alpha * x + beta, 0), 1)`, where `alpha` is by default 1/6.")
    .example("hard_sigmoid_param { alpha: 0.7 beta: 0.4 }", {{3, 7}});

struct HardSwish {
  HardSigmoid gate;

  static HardSwish from(Setup& /*s*/, Port /*x*/) { return {}; }
  Term operator()(Term x) const { return x * gate(x); }

  Term gradient(Term dy, Term x) const { return dy * gate(x) + gate.gradient(dy * x, x); }

  OnnxWriter::Name to_onnx(OnnxWriter& w, const OnnxWriter::Name& x) const {
    return w.op("Mul", {x, gate.to_onnx(w, x)});
  }
};
MINI_REGISTER_LAYER("HardSwish", Pointwise<HardSwish>)
    .doc("`y = x * min(max(x / 6 + 0.5, 0), 1)`.")
    .example("", {{3, 7}});

std::string hard_sigmoid_options(const OnnxReader& r) {
  const double alpha = r.real("alpha", 0.2);
  const double beta = r.real("beta", 0.5);
  if (std::abs(6 * alpha - 1) < 1e-6 && beta == 0.5) return "";
  return cat("hard_sigmoid_param { alpha: ", real_text(alpha), " beta: ", real_text(beta), " }");
}

MINI_REGISTER_IMPORT({"HardSigmoid"}, [](OnnxReader& r) {
  return r.net.add_by_element("HardSigmoid", r.in(), hard_sigmoid_options(r));
});
MINI_REGISTER_IMPORT({"HardSwish"},
                     [](OnnxReader& r) { return r.net.add_by_element("HardSwish", r.in()); });
MINI_REGISTER_IMPORT({"Mul(x, gate=HardSigmoid(x))"}, [](OnnxReader& r) {
  require(hard_sigmoid_options(r.of("gate")).empty(), "its gate has another slope");
  return r.net.add_by_element("HardSwish", r["x"]);
});

}  // namespace
}  // namespace mini
