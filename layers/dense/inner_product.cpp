// InnerProduct: y = x w' + b, with the axes of x from `axis` on flattened.
#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

class InnerProduct : public Layer {
 public:
  void setup(Setup& s) override {
    const Options o = s.options("inner_product_param");
    const Extent outputs = o.extent("num_output");
    transposed_ = o.flag("transpose");
    has_bias_ = o.flag("bias_term");
    const Port x = s.bottom(0).any_type();
    const int axis = axis_ = x.axis(o, "axis");
    const int64_t rows = x.shape().count(0, axis);
    const int64_t inputs = x.shape().count(axis);
    x.seen_as({rows, inputs});
    s.top(0, x.shape().slice(0, axis) + Shape{outputs})
        .sized_by(axis, outputs)
        .any_type()
        .seen_as({rows, outputs});
    const Shape weights = transposed_ ? Shape{inputs, outputs} : Shape{outputs, inputs};
    s.param(weights, o.child("weight_filler")).named("weight").any_type().f32_gradient();
    if (has_bias_) s.param({outputs}, o.child("bias_filler")).named("bias");
    s.backward_reads({x});
    s.formulas();
    s.node().outputs_axis = transposed_ ? 1 : 0;
  }

  void forward(Run& r) const override {
    const Type type = r.bottom(0).type();
    const Term y = matrix_product(r.bottom(0), r.param(0), {.b = !transposed_}, {type, type});
    r.write(r.top(0), has_bias_ ? y + r.param(1) : y);
  }

  void backward(Run& r) const override {
    const Type type = r.bottom(0).type();
    const Term x = r.bottom(0);
    const Term dy = r.top_diff(0);
    r.write(r.bottom_diff(0),
            matrix_product(dy, r.param(0), {.b = transposed_}, {type, type}, "bottom"));
    r.write(r.param_diff(0), matrix_product(transposed_ ? x : dy, transposed_ ? dy : x, {.a = true},
                                            {type, type}, "weights"));
    if (has_bias_) r.write(r.param_diff(1), dy.sum({1, 1, dy.dims()[2]}));
  }

  bool absorb(const Affine& affine, LayerDraft& self) const override {
    if (axis_ != 1) return false;
    const int64_t run = transposed_ ? 1 : self.weights[0].shape[1];
    fold_into(self.weights, {run, std::ssize(affine.gain)}, affine);
    self.options.clear("inner_product_param.bias_term");
    return true;
  }

  void to_onnx(OnnxWriter& w) const override {
    const bool is_matrix = axis_ == 1 && w.in().rank() == 2;
    OnnxWriter::Names inputs = {
        is_matrix ? w.bottom(0) : w.op("Flatten", w.bottoms(), {{"axis", axis_}}), w.param(0)};
    if (has_bias_) inputs.push_back(w.param(1));
    const auto y = w.op("Gemm", inputs, {{"transB", transposed_ ? 0 : 1}});
    w.top(0, axis_ == 1 ? y : w.shaped_as_top(y));
  }

 private:
  int axis_ = 1;
  bool transposed_ = false;
  bool has_bias_ = true;
};

MINI_REGISTER_LAYER("InnerProduct", InnerProduct)
    .doc(
        "`y = x * transpose(weight) + bias`, with the axes of x from `axis` on flattened. It is"
        " PyTorch's Linear. With `transpose` the weight is stored the other way round.")
    .example("inner_product_param { num_output: 8 }", {{3, 2, 4}})
    .example("inner_product_param { num_output: 3 axis: 2 transpose: true bias_term: false }",
             {{2, 3, 5}});

Given as_inner_product(OnnxReader& r, const Given& x, Givens weights, bool outputs_first) {
  require(weights[0].rank() == 2 && x.dim(-1) == weights[0].dim(outputs_first ? 1 : 0),
          "its factors do not fit");
  const int64_t outputs = weights[0].dim(outputs_first ? 0 : 1);
  require(weights.size() == 1 || (weights[1].rank() <= x.rank() && weights[1].dim(-1) == outputs),
          "its bias is no row");
  const auto layer = [&](const Given& bottom, bool by_row) {
    return r.net.add("InnerProduct", {bottom},
                     cat("inner_product_param { num_output: ", outputs,
                         weights.size() > 1 ? "" : " bias_term: false", by_row ? " axis: -1" : "",
                         outputs_first ? "" : " transpose: true", " }"),
                     weights);
  };
  // The layer flattens an image by itself.
  if (const Given whole = r.net.blob_of(x);
      x.rank() == 2 && !x.numbers && whole.rank() > 1 && whole.dim(0) == x.dim(0))
    return layer(whole, false);
  return r.net.add_by_row(x, [&](const Given& rows) { return layer(rows, rows.rank() != 2); });
}

MINI_REGISTER_IMPORT({"MatMul(x, $w)"},
                     [](OnnxReader& r) { return as_inner_product(r, r["x"], {r["w"]}, false); });
MINI_REGISTER_IMPORT({"Add(MatMul(x, $w), $b)"}, [](OnnxReader& r) {
  return as_inner_product(r, r["x"], {r["w"], r["b"]}, false);
});
MINI_REGISTER_IMPORT({"Gemm(x, $w)"}, [](OnnxReader& r) {
  r.expect("transA", 0);
  require(r.real("alpha", 1) == 1 && r.real("beta", 1) == 1, "it has factors");
  return as_inner_product(r, r["x"], r.has(2) ? Givens{r["w"], r.in(2)} : Givens{r["w"]},
                          r.integer("transB", 0) != 0);
});

}  // namespace
}  // namespace mini
