// MVN: gives each sample, or each of its channels, a mean of 0 and a variance of 1.
#include "core/formula/primitives.h"
#include "layers/mini.h"

namespace mini {
namespace {

class Mvn : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("mvn_param");
    divides_ = o.flag("normalize_variance");
    eps_ = o.real("eps");
    across_channels_ = o.flag("across_channels");
    const Port x = s.bottom(0).min_rank(across_channels_ ? 1 : 2).any_type().channels_last();
    const Port y = s.top(0, x.shape()).any_type().channels_last();
    if (x.rank() == 1) {
      x.seen_as({x.count(), 1});
      y.seen_as({x.count(), 1});
    }
    const Shape groups = x.shape().slice(0, across_channels_ ? 1 : 2);
    s.backward_reads({x, s.scratch(groups), s.scratch(groups)});
    s.formulas();
  }

  // Scratch keeps the mean and the deviation.
  void forward(Run& r) const override {
    const Term x = input(r);
    const Moments channels = moments_of(x, {x.dims()[0], 1, x.dims()[2]}, r.bottom(0).type());
    const Term mean = channels.mean.mean(groups(x));
    const Term apart = channels.mean - mean;
    const Term deviation = sqrt((channels.variance + apart * apart).mean(groups(x)));
    r.write(r.scratch(0), mean);
    r.write(r.scratch(1), deviation);
    r.write(r.top(0), (x - mean) * inverse(deviation));
  }

  void backward(Run& r) const override {
    const Term dy = r.top_diff(0);
    const Term centred = input(r) - Term(r.scratch(0)).as(groups(dy));
    const Term deviation = Term(r.scratch(1)).as(groups(dy));
    Term dx = dy - dy.mean(groups(dy));
    if (divides_) {
      const Term pull = (dy * centred).mean(groups(dy)) * inverse(deviation) / deviation;
      dx = dx - centred * choose(deviation > 0, pull, 0);
    }
    r.write(r.bottom_diff(0), dx * inverse(deviation));
  }

  static Term input(const Run& r) { return Term(r.bottom(0)).rounded(r.bottom(0).type()); }
  Dims groups(Term x) const { return {x.dims()[0], 1, across_channels_ ? 1 : x.dims()[2]}; }
  Term inverse(Term deviation) const { return divides_ ? 1 / (deviation + eps_) : 1; }

  void to_onnx(OnnxWriter& w) const override {
    const Integers axes = axes_from(across_channels_ ? 1 : 2, w.in().rank());
    const auto x = w.op("Sub", {w.bottom(0), w.mean(w.bottom(0), axes)});
    if (!divides_) return w.top(0, x);
    const auto deviation = w.op("Sqrt", {w.mean(w.op("Mul", {x, x}), axes)});
    w.top(0, w.op("Div", {x, w.affine(deviation, 1, eps_)}));
  }

  bool divides_ = true;
  bool across_channels_ = false;
  float eps_ = 0;
};
MINI_REGISTER_LAYER("MVN", Mvn)
    .doc(
        "`y = (x - mean) / (deviation + eps)` over each channel of each sample, or with "
        "`across_channels` over the whole sample.")
    .example("mvn_param { eps: 0.5 }", {{2, 3, 5}});

}  // namespace
}  // namespace mini
