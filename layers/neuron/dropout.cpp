// Dropout. Backward draws the same numbers again.
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

class Dropout : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("dropout_param");
    ratio_ = o.real("dropout_ratio");
    if (ratio_ < 0 || ratio_ >= 1)
      o.refuse("dropout_ratio", cat("dropout_ratio is ", ratio_), "set it in [0, 1)");
    const Port x = s.bottom(0).any_type();
    const Port y = s.top(0, x.shape()).any_type();
    if (s.phase() == Phase::test) ratio_ = 0;
    if (ratio_ == 0) y.aliases(x);
    // One layout whatever comes before, since the draws follow the order in memory. Tokens lie as
    // the products leave them.
    for (const Port& port : {x, y})
      x.rank() == 3 && ratio_ > 0 ? port.seen_as({x.shape().count(0, 2), x.dim(2)})
                                  : port.channels_last();
    s.backward_reads({});
    s.formulas();
  }

  void forward(Run& r) const override { r.write(r.top(0), drop(r.bottom(0))); }
  void backward(Run& r) const override { r.write(r.bottom_diff(0), drop(r.top_diff(0))); }

  void to_onnx(OnnxWriter& w) const override {
    if (ratio_ > 0)
      w.refuse("Dropout that stays random has no ONNX form", "remove the layer's phase: TRAIN");
    Layer::to_onnx(w);
  }

  // A product and not a choice, so that a dropped NaN is still seen.
  Term drop(Term x) const {
    return x * choose(Term::uniform(x.dims()) < ratio_, 0, 1 / (1 - ratio_));
  }

  float ratio_ = 0;
};

MINI_REGISTER_LAYER("Dropout", Dropout)
    .doc(
        "In training it sets each element to 0 with the probability `dropout_ratio`, and "
        "divides the rest by `1 - dropout_ratio`. In testing it changes nothing.")
    .example("", {{3, 5, 2}});

// An exported model does not train, unless it says so.
MINI_REGISTER_IMPORT({"Dropout"}, [](OnnxReader& r) {
  require(r.scalar(2, 0) == 0, "it stays random");
  r.scalar(1, r.real("ratio", 0));
  r.integer("seed", 0);
  return r.in();
});

}  // namespace
}  // namespace mini
