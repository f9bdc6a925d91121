// BN, under which name two forks have a BatchNorm with a gain and a shift of its own. PSPNet's also
// stores moving averages. SegNet's stores nothing else, and for inference has its statistics folded
// into those two.
#include "core/formula/primitives.h"
#include "layers/built_in.h"

namespace mini {
namespace {

class ForksBatchNorm : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("bn_param");
    o.hint("engine");
    stores_ = !o.has("bn_mode") && !o.has("scale_filler") && !o.has("shift_filler");
    const bool frozen = stores_ && o.flag("frozen");
    of_batch_ = stores_ ? s.phase() == Phase::train && !frozen && !s.node().spec.frozen
                        : o.text("bn_mode") == "LEARN";
    eps_ = !stores_ ? 1e-9F : o.has("eps") ? o.real("eps") : 1e-5F;
    memory_ = stores_ && o.has("momentum") ? o.real("momentum") : 0.9F;
    if (of_batch_) s.mixes_samples();

    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    s.top(0, x.shape()).any_type().channels_last();
    const Shape each = {1, x.dim(1), 1, 1};
    const char* gain = stores_ ? "slope_filler" : "scale_filler";
    const Port weight =
        s.param(each, o.has(gain) ? Filler::from(o.child(gain), each) : Filler::constant(1))
            .named("weight");
    const Port bias =
        s.param(each, o.child(stores_ ? "bias_filler" : "shift_filler")).named("bias");
    learns_ = !frozen;
    if (frozen) {
      weight.no_gradient();
      bias.no_gradient();
    }
    for (int k = 0; k < 2 && stores_; ++k) {
      const Port moment = s.param(each, Filler::constant(static_cast<float>(k)))
                              .named(k == 0 ? "running_mean" : "running_var")
                              .no_gradient();
      if (of_batch_) moment.updated_by_forward();
    }
    s.backward_reads({x, s.scratch(each), s.scratch(each)});
    s.formulas();
  }

  // Scratch keeps the mean, and the inverse of the deviation.
  void forward(Run& r) const override {
    const Term gain = r.param(0);
    const Moments moments = of_batch_ ? moments_of(input(r), gain.dims(), r.bottom(0).type())
                            : stores_ ? Moments{r.param(2), r.param(3)}
                                      : Moments{0, 1};
    if (of_batch_ && stores_) {
      r.write(r.param(2), memory_ * Term(r.param(2)) + (1 - memory_) * moments.mean);
      r.write(r.param(3), memory_ * Term(r.param(3)) + (1 - memory_) * moments.variance);
    }
    const Term inverse = 1 / sqrt(moments.variance + eps_);
    r.write(r.scratch(0), moments.mean);
    r.write(r.scratch(1), inverse);
    r.write(r.top(0), (input(r) - moments.mean) * inverse * gain + r.param(1));
  }

  void backward(Run& r) const override {
    const Term inverse = r.scratch(1);
    const Dims each = inverse.dims();
    const Term y = (input(r) - r.scratch(0)) * inverse;
    const Term dy = r.top_diff(0);
    if (learns_) {
      r.write(r.param_diff(0), (dy * y).sum(each));
      r.write(r.param_diff(1), dy.sum(each));
    }
    r.write(r.bottom_diff(0), (of_batch_ ? dy - (y * (dy * y).mean(each) + dy.mean(each)) : dy) *
                                  inverse * r.param(0));
  }

  static Term input(const Run& r) { return Term(r.bottom(0)).rounded(r.bottom(0).type()); }

  void as_caffe_layers(Rewrite& rewrite) const override {
    const LayerDraft self = rewrite.layers[0];
    const Shape each = {self.weights[0].shape[1]};
    LayerDraft scale{self.name, "Scale", self.bottoms, self.tops};
    scale.options.set("scale_param.bias_term", true);
    scale.weights = {{each, self.weights[0].values}, {each, self.weights[1].values}};
    for (int64_t c = 0; c < each[0] && stores_ && !of_batch_; ++c) {
      float& gain = scale.weights[0].values[c];
      gain /= std::sqrt(self.weights[3].values[c] + eps_);
      scale.weights[1].values[c] -= gain * self.weights[2].values[c];
    }
    rewrite.layers = {scale};
    if (!of_batch_) return;
    const std::string name = rewrite.unused_name(self.name + "_moments");
    LayerDraft norm{name, "BatchNorm", self.bottoms, self.tops};
    norm.options.set("batch_norm_param.use_global_stats", false)
        .set("batch_norm_param.eps", eps_)
        .set("phase", "TRAIN");
    norm.weights = {Array::zeros(each), Array::zeros(each), Array::zeros({1})};
    scale.bottoms = self.tops;
    rewrite.layers = {norm, scale};
    rewrite.warning = "each batch's own statistics are used, so nothing is folded";
  }

  bool stores_ = true;
  bool of_batch_ = false;
  bool learns_ = true;
  float eps_ = 0;
  float memory_ = 0;
};

MINI_REGISTER_LAYER("BN", ForksBatchNorm)
    .doc(
        "A BatchNorm with its own weight and bias, in two forms. PSPNet's keeps moving averages, "
        "with "
        "a `momentum` of 0.9 and an `eps` of 1e-05 by default, and uses them in testing or when it "
        "is "
        "`frozen`. SegNet's is meant if `bn_mode`, `scale_filler` or `shift_filler` is given. It "
        "takes "
        "each batch's moments under LEARN, and under INFERENCE only scales and shifts.")
    .example(
        "bn_param { slope_filler { value: 2 } bias_filler { value: 1 } momentum: 0.5 eps: 0.01 }",
        {{3, 8, 2, 2}})
    .example("bn_param { frozen: true }", {{2, 3, 2, 2}})
    .example("bn_param { bn_mode: INFERENCE scale_filler { value: 2 } shift_filler { value: 1 } }",
             {{2, 3, 2, 2}});

}  // namespace
}  // namespace mini
