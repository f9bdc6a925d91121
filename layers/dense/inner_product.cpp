// InnerProduct: y = x w' + b, with the axes of x from `axis` on flattened.
#include "layers/dense/bias_gradient.h"

namespace mini {
namespace {

class InnerProduct : public Layer {
 public:
  explicit InnerProduct(bool relu = false) : relu_(relu) {}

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
    const Port y = s.top(0, x.shape().slice(0, axis) + Shape{outputs})
                       .sized_by(axis, outputs)
                       .any_type()
                       .seen_as({rows, outputs});
    const Shape weights = transposed_ ? Shape{inputs, outputs} : Shape{outputs, inputs};
    const Port w =
        s.param(weights, o.child("weight_filler")).named("weight").any_type().f32_gradient();
    std::optional<Port> bias;
    std::optional<Port> masked;
    if (has_bias_)
      bias = s.param({outputs}, o.child("bias_filler")).named("bias").any_type().f32_gradient();
    if (relu_) masked = s.scratch({rows, outputs}).any_type();
    declare_product_stages(s, declare_bias_stage(s, bias, y, masked), x, x, w,
                           2.0 * static_cast<double>(rows) * static_cast<double>(weights.count()));
  }

  void forward(Run& r) const override {
    r.multiply({.c = r.top(0),
                .a = r.bottom(0),
                .b = r.param(0),
                .transpose_b = !transposed_,
                .bias = has_bias_ ? r.param(1) : Tensor(),
                .relu = relu_});
  }

  void backward(Run& r) const override {
    if (r.stage() == "bias") return bias_stage(r, r.top_diff(0).dim(1), has_bias_, relu_);
    const Tensor dy = relu_ ? r.scratch(0) : r.top_diff(0);
    if (r.stage() == "bottom") {
      r.multiply({.c = r.bottom_diff(0), .a = dy, .b = r.param(0), .transpose_b = transposed_});
    } else {
      const Tensor x = r.bottom(0);
      r.multiply({.c = r.param_diff(0),
                  .a = transposed_ ? x : dy,
                  .b = transposed_ ? dy : x,
                  .transpose_a = true});
    }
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
  bool relu_;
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
MINI_REGISTER_FUSION({"InnerProduct", "ReLU"}, [](const auto& chain) {
  return is_plain_relu(*chain[1]) ? std::make_unique<InnerProduct>(true) : nullptr;
});

}  // namespace
}  // namespace mini
