// Embed: each index picks a row of a table, to which a bias is added.

#include "core/import/reader.h"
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

struct NumberTokens {
  int64_t tokens;
  const PassState* state;

  MINI_KERNEL float operator()(Offset at) const {
    return static_cast<float>(state->past + at.value % tokens);
  }
};

class Embed : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("embed_param");
    const Extent rows = o.extent("input_dim");
    const Extent width = o.extent("num_output");
    has_bias_ = o.flag("bias_term");
    by_position_ = o.flag("positions");
    const Port ids = by_position_ ? positions_below(s, rows) : s.bottom(0).indices_below(rows);
    s.top(0, ids.shape() + Shape{width}).sized_by(-1, width).any_type();
    s.param({rows, width}, o.child("weight_filler")).named("weight");
    if (has_bias_) s.param({width}, o.child("bias_filler")).named("bias");
    s.backward_reads({ids});
  }

  static Port positions_below(Setup& s, const Extent& rows) {
    const Port ids = s.bottom(0).min_rank(1).no_gradient();
    s.node().most_tokens = rows;
    if (std::max(ids.dim(-1).size, s.node().cache_size) <= rows) return ids;
    std::vector<int64_t> index(ids.rank());
    index.back() = rows;
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("the sequence has ", ids.dim(-1).size, " tokens, and position ",
                                rows.size, " is beyond the table"),
                 .help = cat("give at most ", rows.size,
                             " tokens at once, or train with a larger input_dim"),
                 .because = cat("the layer has input_dim: ", rows.size),
                 .blob = s.node().spec.bottoms[0],
                 .index = index,
                 .actual_shape = ids.shape().dims()});
  }

  Tensor indices(Run& r) const {
    if (!by_position_) return r.bottom(0);
    Tensor positions = r.temporary(r.bottom(0).shape());
    r.map(positions, NumberTokens{positions.dim(-1), r.context().state});
    return positions;
  }

  void forward(Run& r) const override {
    const Tensor ids = indices(r);
    const Tensor out = r.top(0).reshaped({r.bottom(0).count(), -1});
    with_lanes(out.dim(1), [&]<int N>() {
      r.for_each({out.dim(0), out.dim(1) / N},
                 LookUp<N>{ids, r.param(0), r.param(has_bias_ ? 1 : 0), out, has_bias_});
    });
  }

  void backward(Run& r) const override {
    r.scatter_add(r.param_diff(0), indices(r), r.top_diff(0));
    if (!has_bias_) return;
    // The table's rows have the same sum as the top's.
    const Tensor rows = r.top_diff(0).reshaped({r.bottom(0).count(), -1});
    sum_rows(r, r.param_diff(0).dim(0) < rows.dim(0) ? r.param_diff(0) : rows, r.param_diff(1));
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto positions = [&] {
      const Integers numbers = axes_from(0, static_cast<int>(w.in()[w.in().rank() - 1]));
      return w.op("Expand", {w.integers(numbers), w.op("Shape", w.bottoms())});
    };
    const auto rows =
        w.op("Gather", {w.param(0), by_position_ ? positions() : w.as_indices(w.bottom(0))});
    w.top(0, has_bias_ ? w.op("Add", {rows, w.param(1)}) : rows);
  }

  bool has_bias_ = true;
  bool by_position_ = false;
};

MINI_REGISTER_LAYER("Embed", Embed)
    .options("embed_param", {{"positions", false}})
    .doc(
        "`y[i] = weight[x[i]] + bias`. With `positions`, an element's place along the last axis "
        "counts, and not its value.")
    .example("embed_param { input_dim: 5 num_output: 3 }", {{40, 2}})
    .example("embed_param { input_dim: 3 num_output: 16 bias_term: false }", {{5}})
    .example("embed_param { input_dim: 6 num_output: 8 positions: true }", {{2, 5}});

// The layer reports an index that is no whole number, so it needs no Cast.
MINI_REGISTER_IMPORT({"Gather($table, ids)", "Gather($table, cast=Cast(ids))"}, [](OnnxReader& r) {
  const Given& table = r["table"];
  if (r.has_node("cast")) r.of("cast").integer("to");
  r.expect("axis", 0);
  require(table.rank() == 2 && !r["ids"].is_constant(), "it is no embedding");
  return r.net.add("Embed", {r["ids"]},
                   cat("embed_param { num_output: ", table.dim(1), " input_dim: ", table.dim(0),
                       " bias_term: false }"),
                   {table});
});

}  // namespace
}  // namespace mini
