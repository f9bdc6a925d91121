// Convolution, over up to three spatial axes. The device does the arithmetic, in channels-last.
#include "layers/dense/bias_gradient.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

class ConvolutionLayer : public Layer {
 public:
  explicit ConvolutionLayer(bool relu = false) : relu_(relu) {}

  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    o.hint("engine");
    o.hint("force_nd_im2col");
    has_bias_ = o.flag("bias_term");
    const Extent outputs = o.extent("num_output");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = x.axis(o, "axis");
    const Shape in = x.shape().slice(axis + 1);
    if (in.rank() > 3)
      x.mismatch(cat("the bottom ", x.shape(), " has ", in.rank(), " spatial axes"),
                 "a convolution takes up to 3");

    shape_ = {.batch = x.shape().count(0, axis),
              .in_channels = x.dim(axis),
              .out_channels = outputs,
              .groups = o.extent("group")};
    if (shape_.in_channels % shape_.groups != 0 || outputs % shape_.groups != 0) {
      o.refuse("group",
               cat("group is ", shape_.groups, ", with ", shape_.in_channels, " channels in and ",
                   outputs.size, " out"),
               "group must divide both");
    }
    read_window(o, x, in);

    const Shape out = last(shape_.out, in.rank());
    const Shape seen = Shape{shape_.batch, outputs} + out;
    x.seen_as(Shape{shape_.batch, shape_.in_channels} + in);
    const Port y = s.top(0, x.shape().slice(0, axis) + Shape{outputs} + out)
                       .sized_by(axis, outputs)
                       .any_type()
                       .channels_last()
                       .seen_as(seen);
    const Shape weights =
        Shape{outputs, shape_.in_channels / shape_.groups} + last(shape_.kernel, in.rank());
    const Port w = s.param(weights, o.child("weight_filler")).any_type().channels_last();
    std::optional<Port> bias;
    std::optional<Port> masked;
    if (has_bias_) bias = s.param({outputs}, o.child("bias_filler")).any_type().f32_gradient();
    if (relu_) masked = s.scratch(seen).any_type().channels_last();
    declare_linear_stages(s, x, w, bias, y, masked, shape_.flops());
  }

  void forward(Run& r) const override {
    convolve(r, {Convolution::Result::y, shape_, r.bottom(0), r.param(0), r.top(0),
                 has_bias_ ? r.param(1) : Tensor(), relu_});
  }

  void backward(Run& r) const override {
    if (r.stage() == "bias") return bias_stage(r, shape_.out_channels, has_bias_, relu_);
    const Tensor dy = relu_ ? r.scratch(0) : r.top_diff(0);
    if (r.stage() == "bottom") {
      convolve(r, {Convolution::Result::x, shape_, r.bottom_diff(0), r.param(0), dy});
    } else {
      convolve(r, {Convolution::Result::w, shape_, r.bottom(0), r.param_diff(0), dy});
    }
  }

 private:
  static void convolve(Run& r, const Convolution& convolution) {
    r.context().device.convolve(convolution, r);
  }
  static Shape last(const ConvShape::Axes& axes, int count) {
    return Shape(std::vector<int64_t>(axes.end() - count, axes.end()));
  }

  void read_window(const Options& o, const Port& x, const Shape& in) {
    const int axes = in.rank();
    const auto put = [&](ConvShape::Axes& to, const std::vector<int64_t>& from) {
      std::copy(from.begin(), from.end(), to.end() - axes);
    };
    put(shape_.in, in.dims());
    put(shape_.kernel, window_option(o, "kernel_size", "kernel", true, axes, 1, std::nullopt));
    put(shape_.stride, window_option(o, "stride", "stride", true, axes, 1, 1));
    put(shape_.pad, window_option(o, "pad", "pad", true, axes, 0, 0));
    put(shape_.dilation, window_option(o, "dilation", "dilation", true, axes, 1, 1));
    for (int a = 0; a < 3; ++a) {
      const int64_t reach = shape_.dilation[a] * (shape_.kernel[a] - 1) + 1;
      const int64_t padded = shape_.in[a] + 2 * shape_.pad[a];
      if (reach > padded) {
        x.mismatch(cat("the kernel spans ", reach, ", and the bottom ", x.shape(), " only ", padded,
                       " with its padding"),
                   "use a smaller kernel_size, more pad, or larger inputs");
      }
      shape_.out[a] = (padded - reach) / shape_.stride[a] + 1;
    }
  }

  bool relu_;
  bool has_bias_ = true;
  ConvShape shape_;
};

MINI_REGISTER_LAYER("Convolution", ConvolutionLayer).each_bottom_alone();
MINI_REGISTER_FUSION({"Convolution", "ReLU"}, [](const auto& chain) {
  return ends_in_plain_relu(chain) ? std::make_unique<ConvolutionLayer>(true) : nullptr;
});

}  // namespace
}  // namespace mini
