// Axpy, from SENet: a * x + y, where a has one value for each channel of each image.
#include "layers/built_in.h"

namespace mini {
namespace {

// Images are seen as [image, pixel, channel], and a thread takes a pack of channels.
template <class T, int N>
struct GateAndAdd {
  View<const T, 2> a;
  View<const T, 3> x, y;
  View<T, 3> out;

  MINI_KERNEL void operator()(int64_t n, int64_t pixel, int64_t pack) const {
    const int64_t c = pack * N;
    out.store(a.template load<N>(n, c) * x.template load<N>(n, pixel, c) +
                  y.template load<N>(n, pixel, c),
              n, pixel, c);
  }
};

// One pass over the top's gradient gives all three.
template <class T, int N>
struct GateGradients {
  View<const T, 2> a;
  View<const T, 3> x, dout;
  View<T, 2> da;
  View<T, 3> dx, dy;

  MINI_KERNEL Pack<N> operator()(int64_t gate, int64_t pixel) const {
    const int64_t n = gate * N / a.dim(1);
    const int64_t c = gate * N % a.dim(1);
    const Pack<N> g = dout.template load<N>(n, pixel, c);
    dx.store(g * a.template load<N>(n, c), n, pixel, c);
    dy.store(g, n, pixel, c);
    return g * x.template load<N>(n, pixel, c);
  }
  MINI_KERNEL void finish(int64_t gate, const Pack<N>& total) const {
    da.store(total, gate * N / a.dim(1), gate * N % a.dim(1));
  }
};

Tensor pixels(const Tensor& images) { return images.as_stored({images.dim(0), -1, images.dim(1)}); }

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
  }

  void forward(Run& r) const override {
    const Tensor x = pixels(r.bottom(1));
    with_packs(x.type(), x.dim(2), [&]<class T, int N>() {
      r.for_each(x.shape().with(2, x.dim(2) / N),
                 GateAndAdd<T, N>{r.bottom(0), x, pixels(r.bottom(2)), pixels(r.top(0))});
    });
  }

  void backward(Run& r) const override {
    const Tensor x = pixels(r.bottom(1));
    with_packs(x.type(), x.dim(2), [&]<class T, int N>() {
      r.reduce(r.bottom(0).count() / N, x.dim(1),
               GateGradients<T, N>{r.bottom(0), x, pixels(r.top_diff(0)), r.bottom_diff(0),
                                   pixels(r.bottom_diff(1)), pixels(r.bottom_diff(2))},
               Adjacent::outputs);
    });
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
