// Embed: each index picks a row of a table, to which a bias is added.

#include "layers/dense/sum_rows.h"

namespace mini {
namespace {

template <int N>
struct LookUp {
  View<const float, 1> ids;
  View<const float, 2> table;
  View<const float, 1> bias;
  View<Real, 2> out;
  bool has_bias;

  MINI_KERNEL void operator()(int64_t i, int64_t pack) const {
    out.store(table.load<N>(ids(i), pack * N) + bias.load_if<N>(has_bias, pack * N), i, pack * N);
  }
};

class Embed : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("embed_param");
    const Extent rows = o.extent("input_dim");
    const Extent width = o.extent("num_output");
    has_bias_ = o.flag("bias_term");
    const Port ids = s.bottom(0).indices_below(rows);
    s.top(0, ids.shape() + Shape{width}).sized_by(-1, width).any_type();
    s.param({rows, width}, o.child("weight_filler")).named("weight");
    if (has_bias_) s.param({width}, o.child("bias_filler")).named("bias");
    s.backward_reads({ids});
  }

  void forward(Run& r) const override {
    const Tensor out = r.top(0).reshaped({r.bottom(0).count(), -1});
    with_lanes(out.dim(1), [&]<int N>() {
      r.for_each({out.dim(0), out.dim(1) / N},
                 LookUp<N>{r.bottom(0), r.param(0), r.param(has_bias_ ? 1 : 0), out, has_bias_});
    });
  }

  void backward(Run& r) const override {
    r.scatter_add(r.param_diff(0), r.bottom(0), r.top_diff(0));
    if (has_bias_) sum_rows(r, r.top_diff(0).reshaped({r.bottom(0).count(), -1}), r.param_diff(1));
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto rows = w.op("Gather", {w.param(0), w.as_indices(w.bottom(0))});
    w.top(0, has_bias_ ? w.op("Add", {rows, w.param(1)}) : rows);
  }

  bool has_bias_ = true;
};

MINI_REGISTER_LAYER("Embed", Embed)
    .doc("`y[i] = weight[x[i]] + bias`.")
    .example("embed_param { input_dim: 5 num_output: 3 }", {{40, 2}})
    .example("embed_param { input_dim: 3 num_output: 16 bias_term: false }", {{5}});

}  // namespace
}  // namespace mini
