// MatMul: the products of two bottoms' matrices, pair by pair.
#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

class MatMul : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("matmul_param");
    ta_ = o.flag("transpose_a");
    tb_ = o.flag("transpose_b");
    const Port a = s.bottom(0).min_rank(2).any_type();
    const Port b = s.bottom(1).min_rank(2).any_type();
    const Shape pairs = a.shape().slice(0, a.rank() - 2);
    const int64_t rows = a.dim(ta_ ? -1 : -2);
    const int64_t depth = a.dim(ta_ ? -2 : -1);
    const Extent columns = b.dim(tb_ ? -2 : -1);
    const bool shared = b.rank() == 2 && !ta_;
    b.shaped((shared ? Shape{} : pairs) + (tb_ ? Shape{columns, depth} : Shape{depth, columns}),
             "the two need the same axes before their last two, and one inner size; check "
             "transpose_a and transpose_b");
    const Port y = s.top(0, pairs + Shape{rows, columns}).sized_by(-1, columns).any_type();
    if (b.rank() == 2) s.mixes_samples();
    for (const Port& port : {a, b, y}) {
      const int64_t width = port.dim(-1);
      port.seen_as(shared ? Shape{port.count() / width, width}
                          : Shape{pairs.count(), port.dim(-2), width});
    }
    s.backward_reads({a, b});
  }

  void forward(Run& r) const override {
    r.multiply({r.top(0), r.bottom(0), r.bottom(1), ta_, tb_});
  }

  void backward(Run& r) const override {
    const Tensor a = r.bottom(0);
    const Tensor b = r.bottom(1);
    const Tensor dy = r.top_diff(0);
    if (const Tensor da = r.bottom_diff(0); da.wanted())
      r.multiply(ta_ ? Product{da, b, dy, tb_, true} : Product{da, dy, b, false, !tb_});
    if (const Tensor db = r.bottom_diff(1); db.wanted())
      r.multiply(tb_ ? Product{db, dy, a, true, ta_} : Product{db, a, dy, !ta_, false});
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto factor = [&](int i, bool transposed) {
      Integers order = axes_from(0, w.in(i).rank());
      std::swap(order.back(), order[order.size() - 2]);
      return transposed ? w.op("Transpose", {w.bottom(i)}, {{"perm", order}}) : w.bottom(i);
    };
    w.top(0, w.op("MatMul", {factor(0, ta_), factor(1, tb_)}));
  }

  bool ta_ = false;
  bool tb_ = false;
};

MINI_REGISTER_LAYER("MatMul", MatMul)
    .options("matmul_param", {{"transpose_a", false}, {"transpose_b", false}})
    .doc(
        "Multiplies the matrices in the last two axes of its two bottoms. The axes before those "
        "must agree, or else bottom 1 is one matrix for all.")
    .example("", {{2, 3, 4, 5}, {2, 3, 5, 2}})
    .example("matmul_param { transpose_a: true }", {{2, 5, 4}, {2, 5, 3}})
    .example("matmul_param { transpose_a: true transpose_b: true }", {{2, 8, 16}, {2, 8, 8}})
    .example("matmul_param { transpose_b: true }", {{2, 4, 5}, {2, 3, 5}});

// A vector is a matrix of one row on the left, and of one column on the right.
MINI_REGISTER_IMPORT({"MatMul"}, [](OnnxReader& r) {
  const auto matrix = [&](int i) {
    const Given& x = r.in(i);
    return x.rank() > 1 ? x : x.reshaped(i == 0 ? Shape{1, x.dim(0)} : Shape{x.dim(0), 1});
  };
  Givens factors = {matrix(0), matrix(1)};
  const auto pairs_of = [](const Given& x) { return x.shape.slice(0, x.rank() - 2); };
  Shape out = broadcast(pairs_of(factors[0]), pairs_of(factors[1]));
  for (Given& factor : factors) {
    if (factors[1].rank() > 2)
      factor = r.net.moved(factor, [&](const Given& x) { return x.expanded(out + ones(2)); });
  }
  if (r.in(0).rank() > 1) out = out + Shape{factors[0].dim(-2)};
  if (r.in(1).rank() > 1) out = out + Shape{factors[1].dim(-1)};
  return r.net.add("MatMul", factors).reshaped(out);
});

MINI_REGISTER_IMPORT({"Gemm"}, [](OnnxReader& r) {
  const auto scaled = [&](const Given& x, const char* name) {
    const double factor = r.real(name, 1);
    return factor == 1
               ? x
               : r.net.add("Power", {x}, cat("power_param { scale: ", real_text(factor), " }"));
  };
  const auto flag = [&](const char* name) { return r.integer(name, 0) != 0 ? "true" : "false"; };
  const Given y = scaled(r.net.add("MatMul", {r.in(0), r.in(1)},
                                   cat("matmul_param { transpose_a: ", flag("transA"),
                                       " transpose_b: ", flag("transB"), " }")),
                         "alpha");
  r.real("beta", 1);
  return r.has(2) ? r.net.add("Arithmetic", {y, scaled(r.in(2), "beta")}) : y;
});

}  // namespace
}  // namespace mini
