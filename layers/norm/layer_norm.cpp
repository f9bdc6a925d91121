// LayerNorm, and RMSNorm as an option of it.
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

class LayerNorm : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("layer_norm_param");
    eps_ = o.real("eps");
    if (!(eps_ > 0)) o.refuse("eps", cat("eps is ", eps_), "use a small positive number");
    centres_ = !o.flag("rms");
    has_bias_ = o.has("bias_term") ? o.flag("bias_term") : centres_;
    const Port x = s.bottom(0).min_rank(1).any_type();
    axis_ = x.axis(o, "axis");
    const Shape span = x.shape().slice(axis_);
    const int64_t rows = x.shape().count(0, axis_);
    x.seen_as({rows, span.count()});
    s.top(0, x.shape()).any_type().seen_as({rows, span.count()});
    s.param(span, Filler::constant(1)).named("weight");
    if (has_bias_) s.param(span, Filler::constant(0)).named("bias");
    std::vector<Slot> reads = {x, s.scratch({rows, 1})};
    if (centres_) reads.push_back(s.scratch({rows, 1}));
    s.backward_reads(reads);
    s.formulas();
  }

  // Scratch keeps the inverse of the deviation, and the mean.
  void forward(Run& r) const override {
    const Term x = input(r);
    const Term mean = centres_ ? x.mean(by_row(x)) : 0;
    // The squares of 16-bit numbers are exact in f32, so one pass can take both moments.
    const Term variance = is_narrow(r.bottom(0).type()) && centres_
                              ? max((x * x).mean(by_row(x)) - mean * mean, 0)
                              : ((x - mean) * (x - mean)).mean(by_row(x));
    const Term inverse = 1 / sqrt(variance + eps_);
    r.write(r.scratch(0), inverse);
    if (centres_) r.write(r.scratch(1), mean);
    const Term y = (x - mean) * inverse * Term(r.param(0)).as(by_column(x));
    r.write(r.top(0), has_bias_ ? y + Term(r.param(1)).as(by_column(x)) : y);
  }

  void backward(Run& r) const override {
    const Term inverse = r.scratch(0);
    const Term y = (centres_ ? input(r) - r.scratch(1) : input(r)) * inverse;
    const Term dy = r.top_diff(0);
    const Term scaled = dy * Term(r.param(0)).as(by_column(y));
    const Term dx = scaled - y * (scaled * y).mean(by_row(y));
    r.write(r.bottom_diff(0), (centres_ ? dx - scaled.mean(by_row(y)) : dx) * inverse);
    r.write(r.param_diff(0), (dy * y).sum(by_column(y)));
    if (has_bias_) r.write(r.param_diff(1), dy.sum(by_column(y)));
  }

  // As it would be stored, so that every pass sees the numbers that the moments are of.
  static Term input(const Run& r) { return Term(r.bottom(0)).rounded(r.bottom(0).type()); }
  static Dims by_row(Term x) { return {x.dims()[0], 1, 1}; }
  static Dims by_column(Term x) { return {1, 1, x.dims()[2]}; }

  void to_onnx(OnnxWriter& w) const override {
    const Integers axes = axes_from(axis_, w.in().rank());
    const auto x = centres_ ? w.op("Sub", {w.bottom(0), w.mean(w.bottom(0), axes)}) : w.bottom(0);
    const auto deviation = w.op("Sqrt", {w.affine(w.mean(w.op("Mul", {x, x}), axes), 1, eps_)});
    const auto y = w.op("Mul", {w.op("Div", {x, deviation}), w.param(0)});
    w.top(0, has_bias_ ? w.op("Add", {y, w.param(1)}) : y);
  }

  bool centres_ = true;
  bool has_bias_ = true;
  float eps_ = 0;
  int axis_ = 0;
};

MINI_REGISTER_LAYER("LayerNorm", LayerNorm)
    .options("layer_norm_param", {{"axis", -1}, {"eps", 1e-5}, {"rms", false}, {"bias_term", true}})
    .doc(
        "`y = weight * (x - mean) / sqrt(variance + eps) + bias`, over the axes from `axis` on. "
        "With "
        "`rms` the mean counts as 0, and there is no bias unless `bias_term` asks for one.")
    .example("", {{2, 3, 16}})
    .example("layer_norm_param { rms: true }", {{3, 5}})
    .example("layer_norm_param { axis: 1 eps: 0.1 bias_term: false }", {{2, 3, 2, 2}});

Given as_layer_norm(OnnxReader& r, const Given& x, int axis, double eps, bool rms, Givens weights) {
  const Shape span = x.shape.slice(axis);
  for (Given& weight : weights) {
    require(weight.rank() <= x.rank(), "its weights have too many axes");
    weight = weight.expanded(span).reshaped(span);
  }
  const std::string fields = cat("eps: ", real_text(eps), rms ? " rms: true" : "",
                                 (weights.size() > 1) != rms ? ""
                                 : rms                       ? " bias_term: true"
                                                             : " bias_term: false");
  if (axis < x.rank() - 1)
    return r.net.add("LayerNorm", {x}, cat("layer_norm_param { axis: ", axis, ' ', fields, " }"),
                     weights);
  return r.net.add_by_row(x, [&](const Given& rows) {
    return r.net.add("LayerNorm", {rows}, "layer_norm_param { " + fields + " }", weights);
  });
}

MINI_REGISTER_IMPORT({"LayerNormalization", "RMSNormalization"}, [](OnnxReader& r) {
  r.expect("stash_type", kFloat);
  return as_layer_norm(r, r.in(), r.in().axis(r.integer("axis", -1)), r.real("epsilon", 1e-5),
                       r.type() == "RMSNormalization",
                       r.has(2) ? Givens{r.in(1), r.in(2)} : Givens{r.in(1)});
});

// As opsets before 17 have it.
std::vector<std::string> layer_norms_spelt_out() {
  std::vector<std::string> all;
  for (const std::string square : {"Pow(d, 2)", "Mul(d, d)"}) {
    const std::string deviation = "Sqrt(Add(variance=ReduceMean(" + square + "), #eps))";
    for (const std::string d : {"d=Sub(x, mean=ReduceMean(x))", "d"}) {
      for (const std::string& core :
           {cat("Div(", d, ", ", deviation, ')'), cat("Mul(", d, ", Div(1, ", deviation, "))"),
            cat("Mul(", d, ", Reciprocal(", deviation, "))")})
        all.insert(all.end(), {"Mul(" + core + ", $w)", "Add(Mul(" + core + ", $w), $b)"});
    }
  }
  return all;
}

MINI_REGISTER_IMPORT(layer_norms_spelt_out(), [](OnnxReader& r) {
  const bool rms = !r.has_node("mean");
  const Given& x = r[rms ? "d" : "x"];
  const auto first_axis = [&](const OnnxReader& mean) {
    mean.expect("keepdims", 1);
    mean.expect("noop_with_empty_axes", 0);
    std::set<int> axes;
    for (const int64_t axis : mean.list("axes", 1).value_or(Integers{})) axes.insert(x.axis(axis));
    require(!axes.empty() && *axes.begin() + std::ssize(axes) == x.rank(),
            "its axes are not the last");
    return *axes.begin();
  };
  const int axis = first_axis(r.of("variance"));
  require(rms || first_axis(r.of("mean")) == axis, "its moments have other axes");
  return as_layer_norm(r, x, axis, r.scalar("eps"), rms,
                       r.has_node("b") ? Givens{r["w"], r["b"]} : Givens{r["w"]});
});

}  // namespace
}  // namespace mini
