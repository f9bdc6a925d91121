// Deconvolution: forward is a convolution's data gradient, and backward is the convolution.
#include "layers/dense/bias_gradient.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

template <class T>
struct AddBias {
  View<const T, 1> bias;
  View<T, 2> y;

  MINI_KERNEL void operator()(int64_t pixel, int64_t c) const { y(pixel, c) += bias(c); }
};

class Deconvolution : public Layer {
  using Result = Convolution::Result;

  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    has_bias_ = o.flag("bias_term");
    const Extent outputs = o.extent("num_output");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = axis_ = x.axis(o, "axis");
    const int axes = x.rank() - axis - 1;
    shape_ = read_convolution(o, x, true);
    const Shape out = Shape{outputs} + last_axes(shape_.in, axes);
    const Port y = s.top(0, x.shape().slice(0, axis) + out)
                       .sized_by(axis, outputs)
                       .any_type()
                       .channels_last()
                       .seen_as(Shape{shape_.batch} + out);
    x.seen_as(Shape{shape_.batch} + x.shape().slice(axis));
    const Shape weights =
        Shape{shape_.out_channels, outputs / shape_.groups} + last_axes(shape_.kernel, axes);
    const Port w =
        s.param(weights, o.child("weight_filler")).named("weight").any_type().channels_last();
    s.node().upsampling_groups = shape_.groups;
    std::optional<Port> bias;
    if (has_bias_)
      bias = s.param({outputs}, o.child("bias_filler")).named("bias").any_type().f32_gradient();
    declare_product_stages(s, declare_bias_stage(s, bias, y, std::nullopt), x, x, w,
                           shape_.flops());
  }

  void forward(Run& r) const override {
    r.context().device.convolve({Result::x, shape_, r.top(0), r.param(0), r.bottom(0)}, r);
    if (!has_bias_) return;
    const Tensor y = r.top(0).as_stored({-1, shape_.in_channels});
    with_type(y.type(), [&]<class T>() { r.for_each(y.shape(), AddBias<T>{r.param(1), y}); });
  }

  void backward(Run& r) const override {
    if (r.stage() == "bias") return bias_stage(r, shape_.in_channels, true, false);
    const bool bottom = r.stage() == "bottom";
    r.context().device.convolve(
        {bottom ? Result::y : Result::w, shape_, r.top_diff(0),
         bottom ? r.param(0) : r.param_diff(0), bottom ? r.bottom_diff(0) : r.bottom(0)},
        r);
  }

  bool absorb(const Affine& affine, LayerDraft& self) const override {
    if (axis_ != 1) return false;
    const Shape w = self.weights[0].shape;
    fold_into(self.weights, {w.count(2), w[1], w.count() / shape_.groups}, affine);
    self.options.clear("convolution_param.bias_term");
    return true;
  }

  void to_onnx(OnnxWriter& w) const override {
    convolution_to_onnx(w, "ConvTranspose", shape_, has_bias_);
  }

  int axis_ = 1;
  bool has_bias_ = true;
  ConvShape shape_;
};

MINI_REGISTER_LAYER("Deconvolution", Deconvolution)
    .each_bottom_alone()
    .doc(
        "The transpose of a Convolution with the same options. Each axis of the top has the "
        "size `stride * (size - 1) + dilation * (kernel_size - 1) + 1 - 2 * pad`.")
    .example("convolution_param { num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 2 }",
             {{2, 6, 3, 4}});

}  // namespace
}  // namespace mini
