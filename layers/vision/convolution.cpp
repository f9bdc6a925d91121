// Convolution, over up to three spatial axes. The device does the arithmetic, in channels-last.
//
// Forks have two names for the depthwise case. DepthwiseConvolution reads the same options.
// ConvolutionDepthwise has a group and an output for each channel, whatever they say.
//
// It may be fused with a ReLU, and then with max pooling. The maximum passes on a gradient only
// where its own value passed the ReLU, so the mask and the bias gradient come from the pooled top,
// and the full one is not kept.
#include "layers/dense/bias_gradient.h"
#include "layers/vision/depthwise.h"
#include "layers/vision/narrow_input.h"
#include "layers/vision/pooling.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

class ConvolutionLayer : public Layer {
 public:
  explicit ConvolutionLayer(bool per_channel = false, bool relu = false,
                            std::optional<Pooler> pooler = {})
      : per_channel_(per_channel), relu_(relu), pooler_(pooler) {}

  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    has_bias_ = o.flag("bias_term");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = axis_ = x.axis(o, "axis");
    const Extent outputs = per_channel_ ? x.dim(axis) : o.extent("num_output");
    const Shape in = x.shape().slice(axis + 1);
    shape_ = per_channel_ ? read_per_channel(o, x, outputs) : read_convolution(o, x, false);
    const Shape out = last_axes(shape_.out, in.rank());
    full_ = Shape{shape_.batch, outputs} + out;
    const Shape seen = pooler_ ? pooler_->pooled(full_) : full_;
    x.seen_as(Shape{shape_.batch, shape_.in_channels} + in);
    const Port y = s.top(0, pooler_ ? seen : x.shape().slice(0, axis) + Shape{outputs} + out);
    y.sized_by(axis, outputs).any_type().channels_last().seen_as(seen);
    const Shape weights =
        Shape{outputs, shape_.in_channels / shape_.groups} + last_axes(shape_.kernel, in.rank());
    const Port w =
        s.param(weights, o.child("weight_filler")).named("weight").any_type().channels_last();
    std::optional<Port> bias;
    if (has_bias_)
      bias = s.param({outputs}, o.child("bias_filler")).named("bias").any_type().f32_gradient();
    declare_backward(s, x, w, bias, y, seen);
  }

  void forward(Run& r) const override {
    Convolution c{Convolution::Result::y,
                  shape_,
                  r.bottom(0),
                  r.param(0),
                  pooler_ ? r.at(unpooled_) : r.top(0),
                  has_bias_ ? r.param(1) : Tensor(),
                  relu_};
    if (folding_) {
      folding_->fold_input(r, r.bottom(0), c.x = r.at(input_));
      folding_->fold_weights(r, r.param(0),
                             c.w = r.temporary(folding_->weights_shape(), c.w.type()));
      c.shape = folding_->folded();
    }
    convolve(r, c);
    if (pooler_) pooler_->forward(r, c.y, r.top(0), r.at(winners_));
  }

  void backward(Run& r) const override {
    if (r.stage() == "bias") return bias_stage(r, shape_.out_channels, has_bias_, relu_);
    const Tensor dy = r.at(gradient_);
    if (r.stage() == "pooling") return pooler_->backward(r, r.scratch(0), r.at(winners_), dy);
    if (r.stage() == "bottom")
      return convolve(r, {Convolution::Result::x, shape_, r.bottom_diff(0), r.param(0), dy});
    if (!folding_)
      return convolve(r, {Convolution::Result::w, shape_, r.bottom(0), r.param_diff(0), dy});
    const Tensor dw = r.temporary(folding_->weights_shape(), dy.type());
    convolve(r, {Convolution::Result::w, folding_->folded(), r.at(input_), dw, dy});
    folding_->unfold_weights(r, dw, r.param_diff(0));
  }

  void as_caffe_layers(Rewrite& rewrite) const override {
    LayerDraft& self = rewrite.layers[0];
    self.type = "Convolution";
    if (!per_channel_) return;
    self.options.set("convolution_param.num_output", shape_.groups);
    self.options.set("convolution_param.group", shape_.groups);
  }

  bool absorb(const Affine& affine, LayerDraft& self) const override {
    if (axis_ != 1) return false;
    fold_into(self.weights, {self.weights[0].shape.count(1), shape_.out_channels}, affine);
    self.options.clear("convolution_param.bias_term");
    return true;
  }

  void to_onnx(OnnxWriter& w) const override { convolution_to_onnx(w, "Conv", shape_, has_bias_); }

 private:
  static ConvShape read_per_channel(const Options& o, const Port& x, int64_t channels) {
    o.hint("num_output");
    o.hint("group");
    ConvShape shape = read_windows(o, x, false);
    shape.in_channels = shape.out_channels = shape.groups = channels;
    return shape;
  }

  void declare_backward(Setup& s, const Port& x, const Port& w, const std::optional<Port>& bias,
                        const Port& y, const Shape& seen) {
    const auto image = [&](const Shape& shape) {
      return s.scratch(shape).any_type().channels_last();
    };
    gradient_ = declare_bias_stage(s, bias, y, relu_ ? std::optional(image(seen)) : std::nullopt);
    if (pooler_) {
      unpooled_ = image(full_);
      winners_ = pooler_->declare_winners(s, seen);
      const Slot masked = std::exchange(gradient_, image(full_));
      s.backward_stage("pooling", {masked, winners_}, {gradient_});
    }
    folding_ = Folding::of(shape_);
    input_ = folding_ ? s.scratch(folding_->input_shape()).any_type() : x;
    declare_product_stages(s, gradient_, x, input_, w,
                           is_tuned_depthwise(shape_) ? 0 : shape_.flops());
  }

  static void convolve(Run& r, const Convolution& convolution) {
    is_tuned_depthwise(convolution.shape) ? convolve_depthwise(r, convolution)
                                          : r.context().device.convolve(convolution, r);
  }

  bool per_channel_;
  bool relu_;
  std::optional<Pooler> pooler_;
  int axis_ = 1;
  bool has_bias_ = true;
  ConvShape shape_;
  Shape full_;  // of the convolution's own result
  std::optional<Folding> folding_;
  Slot input_, gradient_, unpooled_, winners_;
};

struct PerChannel : ConvolutionLayer {
  PerChannel() : ConvolutionLayer(true) {}
};

std::unique_ptr<Layer> fuse(const std::vector<const Node*>& chain) {
  if (!is_plain_relu(*chain[1])) return nullptr;
  const bool per_channel = chain[0]->spec.type == "ConvolutionDepthwise";
  if (chain.size() == 2) return std::make_unique<ConvolutionLayer>(per_channel, true);
  Node pooling = *chain[2];
  const Pooler pooler(pooling.spec.options.child("pooling_param"),
                      Port(pooling, {Role::bottom, 0}));
  const bool images = chain[0]->spec.options.child("convolution_param").integer("axis") == 1;
  return pooler.is_max() && pooling.tops.size() == 1 && images
             ? std::make_unique<ConvolutionLayer>(per_channel, true, pooler)
             : nullptr;
}

MINI_REGISTER_LAYER("Convolution", ConvolutionLayer)
    .each_bottom_alone()
    .doc(
        "Cross-correlates its bottom with `num_output` filters over up to three spatial axes, "
        "and adds a bias. Each axis of the top has the size `(size + 2 * pad - dilation * "
        "(kernel_size - 1) - 1) / stride + 1`, rounded down. `group` splits the channels into "
        "sets that do not mix.")
    .example("convolution_param { num_output: 8 kernel_size: 3 pad: 1 stride: 2 }", {{2, 8, 7, 6}})
    .example("convolution_param { num_output: 4 kernel_size: 7 pad: 3 stride: 2 }", {{2, 3, 9, 8}})
    .example("convolution_param { num_output: 8 kernel_size: 3 pad: 1 group: 8 }", {{2, 8, 5, 6}})
    .example("convolution_param { num_output: 1 kernel_size: 1 }", {{1, 1, 1, 1}})
    .example(
        "convolution_param { num_output: 6 kernel_size: 2 group: 3 dilation: 2 bias_term: false"
        " }",
        {{2, 3, 5, 5}})
    .example("convolution_param { num_output: 3 kernel_size: 3 pad: 1 }", {{1, 2, 70, 3}})
    .example("convolution_param { num_output: 2 kernel_size: 2 pad: 1 }", {{1, 2, 3, 3, 4}})
    .example("convolution_param { num_output: 2 kernel_size: 3 axis: 2 }",
             {{2, 2, 3, 5}, {2, 2, 3, 5}}, 2);
MINI_REGISTER_FUSION({"Convolution", "ReLU", "Pooling"}, fuse);
MINI_REGISTER_FUSION({"Convolution", "ReLU"}, fuse);
MINI_REGISTER_LAYER("ConvolutionDepthwise", PerChannel)
    .each_bottom_alone()
    .doc("A Convolution with one group and one output for each channel.")
    .example("convolution_param { kernel_size: 3 pad: 1 }", {{2, 8, 4, 5}});
MINI_REGISTER_FUSION({"ConvolutionDepthwise", "ReLU"}, fuse);
MINI_REGISTER_LAYER("DepthwiseConvolution", ConvolutionLayer)
    .each_bottom_alone()
    .doc("Another name for Convolution, with the same options.")
    .example("convolution_param { num_output: 6 group: 3 kernel_size: 2 stride: 2 }",
             {{2, 3, 4, 5}});
MINI_REGISTER_FUSION({"DepthwiseConvolution", "ReLU"}, fuse);

}  // namespace
}  // namespace mini
