// InnerProduct: y = x w' + b, with the axes of x from `axis` on flattened.
#include "core/formula/primitives.h"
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
}  // namespace
}  // namespace mini
