// Functions of one element.
#include <cfloat>

#include "core/import/reader.h"
#include "core/net/node.h"
#include "layers/neuron/pointwise.h"

namespace mini {
namespace {

using Name = OnnxWriter::Name;

struct Relu {
  float slope;

  static Relu from(Setup& s, Port /*x*/) {
    const Options o = s.options("relu_param");
    o.hint("engine");
    return sloped(s, o.real("negative_slope"));
  }
  static Relu sloped(Setup& s, float slope) {
    if (slope == 0) {
      s.flat_at_zero();
      s.top(0).bounded(0, INFINITY);
    }
    return {slope};
  }
  bool from_top() const { return slope >= 0; }

  // With no slope, -inf must give 0 and not 0 times -inf.
  Term operator()(Term x) const { return slope == 0 ? rectify(x) : choose(x < 0, slope * x, x); }

  Term gradient(Term dy, Term at) const { return choose(at > 0, dy, slope == 0 ? 0 : slope * dy); }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return slope == 0 ? w.op("Relu", {x}) : w.op("LeakyRelu", {x}, {{"alpha", slope}});
  }
};
MINI_REGISTER_LAYER("ReLU", Pointwise<Relu>)
    .doc("`y = x` above 0, and `negative_slope * x` elsewhere.")
    .example("", {{3, 7}})
    .example("relu_param { negative_slope: -0.3 }", {{2, 3, 2, 2}});

struct Relu6 {
  Relu below;

  static Relu6 from(Setup& s, Port /*x*/) {
    return {Relu::sloped(s, s.options("relu6_param").real("negative_slope"))};
  }
  Term operator()(Term x) const { return min(below(x), 6); }

  Term gradient(Term dy, Term x) const {
    return below.slope == 0 ? choose(x > 0 && x < 6, dy, 0)
                            : choose(x < 6, below.gradient(dy, x), 0);
  }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    if (below.slope == 0) return w.op("Clip", {x, w.scalar(0), w.scalar(6)});
    return below.to_onnx(w, w.op("Min", {x, w.scalar(6)}));
  }
};
MINI_REGISTER_LAYER("ReLU6", Pointwise<Relu6>)
    .doc("A ReLU whose top is at most 6.")
    .example("relu6_param { negative_slope: 0.25 }", {{3, 7}});

// The logarithm of a layer's base, where -1 stands for e.
float log_of_base(const Options& o) {
  const float base = o.real("base");
  if (base != -1 && (base <= 0 || base == 1))
    o.refuse("base", cat("base is ", base), "use a positive base other than 1, or -1 for e");
  return base == -1 ? 1 : std::log(base);
}

// Declares that shift + scale * x is not negative.
void require_positive(const Port& x, float scale, float shift, const std::string& help) {
  const float edge = 0 - shift / scale;
  if (scale != 0) x.within(scale > 0 ? edge : -INFINITY, scale > 0 ? INFINITY : edge, help);
}

struct Sigmoid {
  static bool from_top() { return true; }

  static Sigmoid from(Setup& s, Port /*x*/) {
    s.options("sigmoid_param").hint("engine");
    s.top(0).bounded(0, 1);
    return {};
  }
  Term operator()(Term x) const { return sigmoid(x); }

  static Term gradient(Term dy, Term y) { return dy * (y * (1 - y)); }

  static Name to_onnx(OnnxWriter& w, const Name& x) { return w.op("Sigmoid", {x}); }
};
MINI_REGISTER_LAYER("Sigmoid", Pointwise<Sigmoid>)
    .doc("`y = 1 / (1 + exp(-x))`.")
    .example("", {{3, 7}});

struct Tanh {
  static bool from_top() { return true; }

  static Tanh from(Setup& s, Port /*x*/) {
    s.options("tanh_param").hint("engine");
    s.top(0).bounded(-1, 1);
    return {};
  }
  Term operator()(Term x) const { return tanh(x); }

  static Term gradient(Term dy, Term y) { return dy * (1 - y * y); }

  static Name to_onnx(OnnxWriter& w, const Name& x) { return w.op("Tanh", {x}); }
};
MINI_REGISTER_LAYER("TanH", Pointwise<Tanh>).doc("`y = tanh(x)`.").example("", {{3, 7}});

struct AbsVal {
  static AbsVal from(Setup& s, Port /*x*/) {
    s.flat_at_zero();
    return {};
  }
  Term operator()(Term x) const { return abs(x); }

  static Term gradient(Term dy, Term x) { return choose(x > 0, dy, choose(x < 0, -dy, 0)); }

  static Name to_onnx(OnnxWriter& w, const Name& x) { return w.op("Abs", {x}); }
};
MINI_REGISTER_LAYER("AbsVal", Pointwise<AbsVal>).doc("`y = |x|`.").example("", {{3, 7}});

struct Softplus {
  static Softplus from(Setup& /*s*/, Port /*x*/) { return {}; }
  Term operator()(Term x) const { return rectify(x) + log1p(exp(-abs(x))); }

  static Term gradient(Term dy, Term x) { return dy * sigmoid(x); }

  static Name to_onnx(OnnxWriter& w, const Name& x) { return w.op("Softplus", {x}); }
};
MINI_REGISTER_LAYER("BNLL", Pointwise<Softplus>)
    .doc("`y = log(1 + exp(x))`, which is also called softplus.")
    .example("", {{3, 7}});

struct Elu {
  float alpha;

  static Elu from(Setup& s, Port /*x*/) { return {s.options("elu_param").real("alpha")}; }
  Term operator()(Term x) const { return choose(x > 0, x, alpha * expm1(x)); }

  Term gradient(Term dy, Term x) const { return choose(x > 0, dy, dy * alpha * exp(x)); }

  Name to_onnx(OnnxWriter& w, const Name& x) const { return w.op("Elu", {x}, {{"alpha", alpha}}); }
};
MINI_REGISTER_LAYER("ELU", Pointwise<Elu>)
    .doc("`y = x` above 0, and `alpha * (exp(x) - 1)` elsewhere.")
    .example("elu_param { alpha: 0.5 }", {{3, 7}});

struct Swish {
  float beta;

  static Swish from(Setup& s, Port /*x*/) { return {s.options("swish_param").real("beta")}; }
  Term operator()(Term x) const { return x * sigmoid(beta * x); }

  Term gradient(Term dy, Term x) const {
    const Term gate = sigmoid(beta * x);
    return dy * (gate + beta * (x * gate) * (1 - gate));
  }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return w.op("Mul", {x, w.op("Sigmoid", {w.affine(x, beta, 0)})});
  }
};
MINI_REGISTER_LAYER("Swish", Pointwise<Swish>)
    .doc("`y = x * sigmoid(beta * x)`, which is also called SiLU.")
    .example("swish_param { beta: 2 }", {{3, 7}});

struct Clip {
  float low, high;

  static Clip from(Setup& s, Port /*x*/) {
    const Options o = s.options("clip_param");
    if (!o.has("min") || !o.has("max") || o.real("min") > o.real("max"))
      o.refuse("", "Clip needs a min, and a max that is not below it", "set both in clip_param");
    return {o.real("min"), o.real("max")};
  }
  Term operator()(Term x) const { return min(max(x, low), high); }

  Term gradient(Term dy, Term x) const { return choose(x >= low && x <= high, dy, 0); }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return w.op("Clip", {x, w.scalar(low), w.scalar(high)});
  }
};
MINI_REGISTER_LAYER("Clip", Pointwise<Clip>)
    .doc("`y = min(max(x, min), max)`.")
    .example("clip_param { min: -0.5 max: 0.25 }", {{3, 7}});

struct Threshold {
  float threshold;

  static Threshold from(Setup& s, Port x) {
    x.no_gradient();
    return {s.options("threshold_param").real("threshold")};
  }
  Term operator()(Term x) const {
    return choose(x > threshold, 1, choose(x <= threshold, 0, x));  // keeps a NaN
  }

  static Term gradient(Term /*dy*/, Term /*x*/) { return 0; }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return w.as_floats(w.op("Greater", {x, w.scalar(threshold)}));
  }
};
MINI_REGISTER_LAYER("Threshold", Pointwise<Threshold>)
    .doc("`y = 1` above `threshold`, and 0 elsewhere. It passes no gradient.")
    .example("", {{3, 7}});

struct Exp {
  static bool from_top() { return true; }
  float scale, shift;

  static Exp from(Setup& s, Port /*x*/) {
    const Options o = s.options("exp_param");
    return {log_of_base(o) * o.real("scale"), log_of_base(o) * o.real("shift")};
  }
  Term operator()(Term x) const { return exp(shift + scale * x); }

  Term gradient(Term dy, Term y) const { return dy * scale * y; }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return w.op("Exp", {w.affine(x, scale, shift)});
  }
};
MINI_REGISTER_LAYER("Exp", Pointwise<Exp>)
    .doc("`y = base^(shift + scale * x)`, where a `base` of -1 stands for e.")
    .example("exp_param { base: 2 shift: 1 }", {{3, 7}});

struct Power {
  float power, scale, shift;

  static Power from(Setup& s, Port x) {
    const Options o = s.options("power_param");
    const Power f{o.real("power"), o.real("scale"), o.real("shift")};
    if (f.power != 1 && f.shift == 0) s.flat_at_zero();
    if (f.power != std::trunc(f.power)) {
      require_positive(x, f.scale, f.shift,
                       "a fractional power needs shift + scale * x to be positive: check the data, "
                       "or set power_param.shift");
    }
    return f;
  }
  Term raised(Term x, float to) const {
    const Term base = shift + scale * x;
    return to == 0 ? 1 : to == 1 ? base : to == 2 ? base * base : pow(base, to);
  }

  Term operator()(Term x) const { return raised(x, power); }

  Term gradient(Term dy, Term x) const {
    return power * scale == 0 ? 0 : dy * (power * scale) * raised(x, power - 1);
  }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    const Name base = w.affine(x, scale, shift);
    return power == 1 ? base : w.op("Pow", {base, w.scalar(power)});
  }
};
MINI_REGISTER_LAYER("Power", Pointwise<Power>)
    .doc(
        "`y = (shift + scale * x)^power`. The base must not be negative, unless the power is "
        "whole.")
    .example("power_param { power: 1.5 scale: 2 shift: 1 }", {{3, 7}});

struct Log {
  float scale, shift, per_base;

  static Log from(Setup& s, Port x) {
    const Options o = s.options("log_param");
    const Log f{o.real("scale"), o.real("shift"), 1 / log_of_base(o)};
    require_positive(x, f.scale, f.shift,
                     "a logarithm needs shift + scale * x to be positive: check the data, or set "
                     "log_param.shift");
    return f;
  }
  Term operator()(Term x) const { return per_base * log(shift + scale * x); }

  Term gradient(Term dy, Term x) const { return dy * (per_base * scale) / (shift + scale * x); }

  Name to_onnx(OnnxWriter& w, const Name& x) const {
    return w.affine(w.op("Log", {w.affine(x, scale, shift)}), per_base, 0);
  }
};
MINI_REGISTER_LAYER("Log", Pointwise<Log>)
    .doc(
        "The logarithm of `shift + scale * x`, which must not be negative. A `base` of -1 "
        "stands for e.")
    .example("log_param { base: 2 scale: 3 shift: 1 }", {{3, 7}});

Importer as_layer(const char* type) {
  return [type](OnnxReader& r) { return r.net.add_by_element(type, r.in()); };
}

Given as_power(OnnxReader& r, const Given& x, double scale, double shift, double power = 1) {
  const auto field = [](const char* name, double value, double usual) {
    return value == usual ? "" : cat(name, ": ", real_text(value), ' ');
  };
  const std::string fields =
      field("power", power, 1) + field("scale", scale, 1) + field("shift", shift, 0);
  Given y = fields.empty() ? x : r.net.add_by_element("Power", x, "power_param { " + fields + '}');
  y.integral = x.integral;
  return y;
}

Given as_clip(OnnxReader& r, const Given& x, double low, double high) {
  if (low == 0 && (high == 6 || high >= FLT_MAX))
    return r.net.add_by_element(high == 6 ? "ReLU6" : "ReLU", x);
  return r.net.add_by_element(
      "Clip", x,
      cat("clip_param { min: ", real_text(std::min(low, high)), " max: ", real_text(high), " }"));
}

MINI_REGISTER_IMPORT({"Relu"}, as_layer("ReLU"));
MINI_REGISTER_IMPORT({"Sigmoid"}, as_layer("Sigmoid"));
MINI_REGISTER_IMPORT({"Tanh"}, as_layer("TanH"));
MINI_REGISTER_IMPORT({"Abs"}, as_layer("AbsVal"));
MINI_REGISTER_IMPORT({"Softplus"}, as_layer("BNLL"));
MINI_REGISTER_IMPORT({"Exp"}, as_layer("Exp"));
MINI_REGISTER_IMPORT({"Log"}, as_layer("Log"));
MINI_REGISTER_IMPORT({"LeakyRelu"}, [](OnnxReader& r) {
  return r.net.add_by_element(
      "ReLU", r.in(), cat("relu_param { negative_slope: ", real_text(r.real("alpha", 0.01)), " }"));
});
MINI_REGISTER_IMPORT({"Elu"}, [](OnnxReader& r) {
  return r.net.add_by_element("ELU", r.in(),
                              cat("elu_param { alpha: ", real_text(r.real("alpha", 1)), " }"));
});
MINI_REGISTER_IMPORT({"Mul(x, Sigmoid(x))"},
                     [](OnnxReader& r) { return r.net.add_by_element("Swish", r["x"]); });
MINI_REGISTER_IMPORT({"Mul(x, Sigmoid(Mul(x, #beta)))"}, [](OnnxReader& r) {
  return r.net
      .add_by_element("Swish", r["x"],
                      cat("swish_param { beta: ", real_text(r.scalar("beta")), " }"))
      .expanded(r["beta"].shape);
});
MINI_REGISTER_IMPORT({"Clip"}, [](OnnxReader& r) {
  return as_clip(r, r.in(), r.scalar(1, r.real("min", -FLT_MAX)),
                 r.scalar(2, r.real("max", FLT_MAX)));
});
MINI_REGISTER_IMPORT({"Greater(x, #c)"}, [](OnnxReader& r) {
  Given y = r.net.add_by_element(
      "Threshold", r["x"], cat("threshold_param { threshold: ", real_text(r.scalar("c")), " }"));
  y.integral = true;
  return y.expanded(r["c"].shape);
});
MINI_REGISTER_IMPORT({"Neg"}, [](OnnxReader& r) { return as_power(r, r.in(), -1, 0); });
MINI_REGISTER_IMPORT({"Not"}, [](OnnxReader& r) { return as_power(r, r.in(), -1, 1); });
MINI_REGISTER_IMPORT({"Sqrt"}, [](OnnxReader& r) { return as_power(r, r.in(), 1, 0, 0.5); });
MINI_REGISTER_IMPORT({"Reciprocal"}, [](OnnxReader& r) { return as_power(r, r.in(), 1, 0, -1); });
MINI_REGISTER_IMPORT({"Sub(#c, x)"}, [](OnnxReader& r) {
  return as_power(r, r["x"], -1, r.scalar("c")).expanded(r["c"].shape);
});
MINI_REGISTER_IMPORT({"Add(x, #c)", "Sub(x, #c)", "Mul(x, #c)", "And(x, #c)", "Div(x, #c)",
                      "Pow(x, #c)"},
                     [](OnnxReader& r) {
                       const std::string& op = r.type();
                       const double c = r.scalar("c");
                       require(!r["x"].integral || (op != "Div" && op != "Pow"),
                               "it works on whole numbers");
                       return as_power(r, r["x"],
                                       op == "Div"                  ? 1 / c
                                       : op == "Mul" || op == "And" ? c
                                                                    : 1,
                                       op == "Add"   ? c
                                       : op == "Sub" ? -c
                                                     : 0,
                                       op == "Pow" ? c : 1)
                           .expanded(r["c"].shape);
                     });

}  // namespace
}  // namespace mini
