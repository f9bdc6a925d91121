// Dropout. No mask is kept: backward draws the same numbers again.
#include "layers/mini.h"

namespace mini {
namespace {

struct Drop {
  BatchRandom random;
  float ratio;
  float scale;

  // A product and not a choice, so that a dropped NaN is still seen.
  MINI_KERNEL float operator()(Offset at, float x) const {
    return x * (random.stream().uniform(at.value) < ratio ? 0 : scale);
  }
};

class Dropout : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("dropout_param");
    ratio_ = o.real("dropout_ratio");
    if (ratio_ < 0 || ratio_ >= 1)
      o.refuse("dropout_ratio", cat("dropout_ratio is ", ratio_), "set it in [0, 1)");
    // One layout whatever comes before, since the draws follow the order in memory.
    const Port x = s.bottom(0).any_type().channels_last();
    const Port y = s.top(0, x.shape()).any_type().channels_last();
    if (s.phase() == Phase::test) ratio_ = 0;
    if (ratio_ == 0) y.aliases(x);
    s.backward_reads({});
  }

  void forward(Run& r) const override { r.map(r.top(0), drop(r), r.bottom(0)); }
  void backward(Run& r) const override { r.map(r.bottom_diff(0), drop(r), r.top_diff(0)); }

  void to_onnx(OnnxWriter& w) const override {
    if (ratio_ > 0)
      w.refuse("Dropout that stays random has no ONNX form", "remove the layer's phase: TRAIN");
    Layer::to_onnx(w);
  }

  Drop drop(const Run& r) const { return {r.random(), ratio_, 1 / (1 - ratio_)}; }

  float ratio_ = 0;
};

MINI_REGISTER_LAYER("Dropout", Dropout)
    .doc(
        "In training it sets each element to 0 with the probability `dropout_ratio`, and "
        "divides the rest by `1 - dropout_ratio`. In testing it changes nothing.")
    .example("", {{3, 5, 2}});

}  // namespace
}  // namespace mini
