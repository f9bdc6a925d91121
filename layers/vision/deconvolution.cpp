// Deconvolution: forward is a convolution's data gradient, and backward is the convolution.
#include "core/import/reader.h"
#include "layers/vision/convolver.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

class Deconvolution : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    has_bias_ = o.flag("bias_term");
    const Extent outputs = o.extent("num_output");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = axis_ = x.axis(o, "axis");
    const int axes = x.rank() - axis - 1;
    shape_ = read_convolution(o, x, true);
    const Shape out = Shape{outputs} + last_axes(shape_.in, axes);
    s.top(0, x.shape().slice(0, axis) + out)
        .sized_by(axis, outputs)
        .any_type()
        .channels_last()
        .seen_as(Shape{shape_.batch} + out);
    x.seen_as(Shape{shape_.batch} + x.shape().slice(axis));
    const Shape weights =
        Shape{shape_.out_channels, outputs / shape_.groups} + last_axes(shape_.kernel, axes);
    const Port w = s.param(weights, o.child("weight_filler")).named("weight").channels_last();
    if (!Convolver::is_depthwise(shape_)) w.any_type().f32_gradient();
    s.node().upsampling_groups = shape_.groups;
    if (has_bias_) s.param({outputs}, o.child("bias_filler")).named("bias");
    s.backward_reads({x});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term y = Convolver(shape_, r.top(0).type()).x(r.bottom(0), r.param(0));
    r.write(r.top(0), has_bias_ ? y + r.param(1) : y);
  }

  void backward(Run& r) const override {
    const Convolver convolver(shape_, r.top_diff(0).type());
    const Term dy = r.top_diff(0);
    if (has_bias_) r.write(r.param_diff(1), dy.sum({1, 1, shape_.in_channels}));
    r.write(r.bottom_diff(0), convolver.y(dy, r.param(0), "bottom"));
    r.write(r.param_diff(0), convolver.w(dy, r.bottom(0)));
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

// What one side loses more of than the other is sliced off.
MINI_REGISTER_IMPORT({"ConvTranspose"}, [](OnnxReader& r) {
  const Given& weights = r.in(1);
  OnnxWindows w(r, r.in(), weights.shape.slice(weights.axis(2)).dims());
  const Integers extra = r.integers("output_padding", Integers(w.kernel.size()));
  const int64_t groups = r.integer("group", 1);
  require(extra.size() == w.kernel.size() && groups > 0 && groups <= weights.dim(0),
          "its attributes do not fit its input");
  Integers pad;
  for (size_t a = 0; a < extra.size(); ++a) {
    require(extra[a] >= 0 && extra[a] <= w.after[a], "its output_padding is more than its pads");
    pad.push_back(std::min(w.before[a], w.after[a] -= extra[a]));
  }
  Given y =
      r.net.add("Deconvolution", {r.in()}, w.convolution_options(r, weights.dim(1) * groups, pad),
                r.has(2) ? Givens{weights, r.in(2)} : Givens{weights});
  for (int a = 0; a < std::ssize(pad); ++a)
    y = y.sliced(a + 2, w.before[a] - pad[a], y.dim(a + 2) - w.before[a] - w.after[a] + 2 * pad[a]);
  return y;
});

}  // namespace
}  // namespace mini
