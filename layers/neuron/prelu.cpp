// PReLU: a ReLU whose slope below zero is learned, for each channel or for all.
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

class Prelu : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("prelu_param");
    const Port x = s.bottom(0).min_rank(2).any_type().channels_last();
    const Shape slopes = o.flag("channel_shared") ? Shape{} : Shape{x.dim(1)};
    s.param(slopes,
            o.has("filler") ? Filler::from(o.child("filler"), slopes) : Filler::constant(0.25))
        .named("weight");
    s.top(0, x.shape()).any_type().channels_last();
    s.backward_reads({x});
    s.formulas();
  }

  void forward(Run& r) const override {
    const Term x = r.bottom(0);
    r.write(r.top(0), choose(x > 0, x, x * r.param(0)));
  }

  void backward(Run& r) const override {
    const Term x = r.bottom(0);
    const Term dy = r.top_diff(0);
    const Term slopes = r.param(0);
    r.write(r.param_diff(0), choose(x > 0, 0, x * dy).sum(slopes.dims()));
    r.write(r.bottom_diff(0), choose(x > 0, dy, dy * slopes));
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.op("PRelu", {w.bottom(0), w.channel_param(0)}));
  }
};

MINI_REGISTER_LAYER("PReLU", Prelu)
    .doc(
        "`y = x` above 0, and `weight * x` elsewhere. The weight starts at 0.25, and there is "
        "one for each channel unless `channel_shared` is set.")
    .example("", {{2, 3, 4}})
    .example("prelu_param { channel_shared: true }", {{2, 3, 4}});

MINI_REGISTER_IMPORT({"PRelu"}, [](OnnxReader& r) {
  const Given& x = r.in();
  const Given& slopes = r.in(1);
  const bool shared = slopes.count() == 1;
  require(x.rank() > 1 && slopes.rank() <= x.rank() &&
              (shared || (slopes.count() == x.dim(1) && slopes.dim(1 - x.rank()) == x.dim(1))),
          "it has neither one slope nor one for each channel");
  return r.net.add("PReLU", {x}, shared ? "prelu_param { channel_shared: true }" : "", {slopes});
});

}  // namespace
}  // namespace mini
