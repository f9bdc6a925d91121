// Convolution, over up to three spatial axes.
//
// Forks have two names for the depthwise case. DepthwiseConvolution reads the same options.
// ConvolutionDepthwise has a group and an output for each channel, whatever they say.
#include "core/import/reader.h"
#include "layers/vision/convolver.h"
#include "layers/vision/narrow_input.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

class ConvolutionLayer : public Layer {
 public:
  explicit ConvolutionLayer(bool per_channel = false) : per_channel_(per_channel) {}

  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    has_bias_ = o.flag("bias_term");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = axis_ = x.axis(o, "axis");
    const Extent outputs = per_channel_ ? x.dim(axis) : o.extent("num_output");
    const Shape in = x.shape().slice(axis + 1);
    shape_ = per_channel_ ? read_per_channel(o, x, outputs) : read_convolution(o, x, false);
    const Shape out = last_axes(shape_.out, in.rank());
    x.seen_as(Shape{shape_.batch, shape_.in_channels} + in);
    const Port y = s.top(0, x.shape().slice(0, axis) + Shape{outputs} + out);
    y.sized_by(axis, outputs)
        .any_type()
        .channels_last()
        .seen_as(Shape{shape_.batch, outputs} + out);

    const Shape weights =
        Shape{outputs, shape_.in_channels / shape_.groups} + last_axes(shape_.kernel, in.rank());
    const Port w = s.param(weights, o.child("weight_filler")).named("weight").channels_last();
    if (!Convolver::is_depthwise(shape_)) w.any_type().f32_gradient();
    if (has_bias_) s.param({outputs}, o.child("bias_filler")).named("bias");

    folding_ = Folding::of(shape_);
    input_ = folding_ ? s.scratch(folding_->input_shape()).any_type().channels_last() : x;
    s.backward_reads({input_});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Type type = r.top(0).type();
    Term w = r.param(0);
    if (folding_) {
      r.write(r.at(input_), folding_->fold_input(r.bottom(0), type));
      w = folding_->fold_weights(w, type);
    }
    const Term y = Convolver(folding_ ? folding_->folded() : shape_, type).y(r.at(input_), w);
    r.write(r.top(0), has_bias_ ? y + r.param(1) : y);
  }

  void backward(Run& r) const override {
    const Type type = r.top_diff(0).type();
    const Term dy = r.top_diff(0);
    if (has_bias_) r.write(r.param_diff(1), dy.sum({1, 1, shape_.out_channels}));
    r.write(r.bottom_diff(0), Convolver(shape_, type).x(dy, r.param(0), "bottom"));
    const Term dw = Convolver(folding_ ? folding_->folded() : shape_, type).w(r.at(input_), dy);
    r.write(r.param_diff(0), folding_ ? folding_->unfold_weights(dw, type) : dw);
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

  bool per_channel_;
  int axis_ = 1;
  bool has_bias_ = true;
  ConvShape shape_;
  std::optional<Folding> folding_;
  Slot input_;  // the bottom, or its folded form
};

struct PerChannel : ConvolutionLayer {
  PerChannel() : ConvolutionLayer(true) {}
};

MINI_REGISTER_LAYER("Convolution", ConvolutionLayer)
    .each_bottom_alone()
    .doc(
        "Cross-correlates its bottom with `num_output` filters over up to three spatial axes, "
        "and adds a bias. Each axis of the top has the size `(size + 2 * pad - dilation * "
        "(kernel_size - 1) - 1) / stride + 1`, rounded down. `group` splits the channels into "
        "sets that do not mix.")
    .example("convolution_param { num_output: 8 kernel_size: 3 pad: 1 stride: 2 }", {{2, 8, 7, 6}})
    .example("convolution_param { num_output: 4 kernel_size: 7 pad: 3 stride: 2 }", {{2, 3, 9, 8}})
    .example("convolution_param { num_output: 9 kernel_size: 2 group: 3 }", {{2, 9, 3, 4}})
    .example("convolution_param { num_output: 8 kernel_size: 3 pad: 1 group: 8 }", {{2, 8, 5, 6}})
    .example("convolution_param { num_output: 1 kernel_size: 1 }", {{1, 1, 1, 1}})
    .example(
        "convolution_param { num_output: 6 kernel_size: 2 group: 3 dilation: 2 bias_term: false"
        " }",
        {{2, 3, 5, 5}})
    .example("convolution_param { num_output: 3 kernel_size: 3 pad: 1 }", {{1, 2, 70, 3}})
    .example("convolution_param { num_output: 4 kernel_size: [2, 5] pad: [2, 1] }", {{2, 5, 3, 6}})
    .example("convolution_param { num_output: 2 kernel_size: 2 pad: 1 }", {{1, 2, 3, 3, 4}})
    .example("convolution_param { num_output: 2 kernel_size: 3 axis: 2 }",
             {{2, 2, 3, 5}, {2, 2, 3, 5}}, 2);
MINI_REGISTER_LAYER("ConvolutionDepthwise", PerChannel)
    .each_bottom_alone()
    .doc("A Convolution with one group and one output for each channel.")
    .example("convolution_param { kernel_size: 3 pad: 1 }", {{2, 8, 4, 5}});
MINI_REGISTER_LAYER("DepthwiseConvolution", ConvolutionLayer)
    .each_bottom_alone()
    .doc("Another name for Convolution, with the same options.")
    .example("convolution_param { num_output: 6 group: 3 kernel_size: 2 stride: 2 }",
             {{2, 3, 4, 5}});

// What one side has more of than the other comes from a Pad layer.
MINI_REGISTER_IMPORT({"Conv"}, [](OnnxReader& r) {
  const Given& weights = r.in(1);
  const OnnxWindows w(r, r.in(), weights.shape.slice(weights.axis(2)).dims());
  Integers pad;
  Integers before = {0, 0};
  Integers after = {0, 0};
  for (size_t a = 0; a < w.kernel.size(); ++a) {
    pad.push_back(std::min(w.before[a], w.after[a]));
    before.push_back(w.before[a] - pad[a]);
    after.push_back(w.after[a] - pad[a]);
  }
  return r.net.add("Convolution", {as_padded(r, r.in(), before, after)},
                   w.convolution_options(r, weights.dim(0), pad),
                   r.has(2) ? Givens{weights, r.in(2)} : Givens{weights});
});

}  // namespace
}  // namespace mini
