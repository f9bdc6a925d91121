// Axpy, from SENet: a * x + y, where a has one value for each channel of each image.
#include "layers/built_in.h"

namespace mini {
namespace {

class Axpy : public Layer {
  void setup(Setup& s) override {
    const Port a = s.bottom(0).min_rank(2).any_type();
    const Port x = s.bottom(1).min_rank(2).any_type().channels_last();
    s.bottom(2).shaped_like(x).any_type().channels_last();
    const Shape gates = x.shape().slice(0, 2);
    a.shaped(gates + Shape(std::vector<int64_t>(a.rank() - 2, 1)),
             "Axpy takes a factor for each channel of each image, then x, then y")
        .seen_as(gates);
    s.top(0, x.shape()).sized_by(1, x.dim(1)).any_type().channels_last();
    s.backward_reads({a, x});
    s.formulas();
  }

  void forward(Run& r) const override {
    r.write(r.top(0), Term(r.bottom(0)) * r.bottom(1) + r.bottom(2));
  }

  void backward(Run& r) const override {
    const Term a = r.bottom(0);
    const Term dout = r.top_diff(0);
    r.write(r.bottom_diff(0), (dout * r.bottom(1)).sum(a.dims()));
    r.write(r.bottom_diff(1), dout * a);
    r.write(r.bottom_diff(2), dout);
  }

  void as_caffe_layers(Rewrite& rewrite) const override {
    const LayerDraft self = rewrite.layers[0];
    const std::string gates = rewrite.unused_name(self.name + "_gates");
    const std::string gated = rewrite.unused_name(self.name + "_gated");
    rewrite.layers = {{gates, "Flatten", {self.bottoms[0]}, {gates}},
                      {gated, "Scale", {self.bottoms[1], gates}, {gated}},
                      {self.name, "Eltwise", {gated, self.bottoms[2]}, self.tops}};
    rewrite.layers[1].options.set("scale_param.axis", 0);
  }
};
MINI_REGISTER_LAYER("Axpy", Axpy)
    .doc(
        "`y = a * x + z`, for the bottoms a, x and z. The factor a has one value for each "
        "channel of each image, as in a squeeze-and-excitation block.")
    .example("", {{2, 8, 1, 1}, {2, 8, 3, 2}, {2, 8, 3, 2}})
    .example("", {{2, 3}, {2, 3, 5}, {2, 3, 5}});

}  // namespace
}  // namespace mini
