// Finds Attention in an ONNX graph, where exporters spell it out as products and a Softmax.
#include "core/import/reader.h"

namespace mini {
namespace {

constexpr double kHiding = -1e4;  // or less, added to a score

struct Found {
  Givens qkv;  // each [samples, heads, tokens, size]
  double scale = 1;
  bool causal = false;
  std::optional<Given> mask;

  // `sees` says of a value in `given` whether it lets a score count. It gives nothing for a bias.
  void add_mask(const Given& given, std::optional<bool> (*sees)(double)) {
    const Shape scores = {qkv[0].dim(0), 1, qkv[0].dim(2), qkv[1].dim(2)};
    require(given.is_constant() ||
                (given.source && sees(given.at_bit[0]) == false && sees(given.at_bit[1]) == true),
            "it adds a bias to its scores");
    const Given all = (given.is_constant() ? given : *given.source).expanded(scores);
    require(all.rank() == 4 && all.shape.with(1, 1) == scores, "its mask does not fit");
    const int64_t count = all.count();
    const int64_t keys = scores[3];
    if (!given.is_constant()) {
      const int64_t each = all.shape.count(1);
      for (int64_t i = 0; i < count; ++i)
        require(all[i] == all[i - i % each + i % keys], "its mask differs from query to query");
      mask = all.sliced(1, 0, 1).sliced(2, 0, 1).reshaped({scores[0], keys});
      return;
    }
    bool open = true;
    bool triangle = scores[2] == keys;
    for (int64_t i = 0; i < count; ++i) {
      open &= sees(all[i]) == true;
      triangle &= sees(all[i]) == (i % keys <= i / keys % keys);
    }
    require(open || triangle, "its mask is neither causal nor one of padding");
    causal |= !open;
  }
};

std::optional<bool> as_added(double x) {
  return x == 0 || x <= kHiding ? std::optional(x == 0) : std::nullopt;
}
std::optional<bool> as_flag(double x) { return x != 0; }

// Whether they are the columns of one blob, in order.
bool lie_side_by_side(const Givens& parts, const Given& whole) {
  const int64_t width = parts[0].dim(2) + parts[1].dim(2) + parts[2].dim(2);
  int64_t first = 0;
  for (const Given& part : parts) {
    const int64_t own = part.dim(2);
    if (part.is_constant() || part.blob != whole.blob || whole.shape != part.shape.with(2, width))
      return false;
    for (int64_t i = 0, count = part.count(); i < count; ++i) {
      if (static_cast<int64_t>(part[i]) != i / own * width + first + i % own) return false;
    }
    first += own;
  }
  return true;
}

Given as_attention(OnnxReader& r, const Found& found) {
  const Shape q = found.qkv[0].shape;
  const Shape k = found.qkv[1].shape;
  require(k == found.qkv[2].shape && k[0] == q[0] && k[3] == q[3],
          "its keys and values differ in shape");
  Givens bottoms;
  for (const Given& part : found.qkv) {
    bottoms.push_back(r.net.moved(part, [](const Given& x) {
      return x.transposed({0, 2, 1, 3}).reshaped({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
    }));
  }
  if (const Given whole = r.net.blob_of(bottoms[0]); lie_side_by_side(bottoms, whole))
    bottoms = {whole};
  if (found.mask) bottoms.push_back(*found.mask);
  const bool usual = std::abs(found.scale * std::sqrt(static_cast<double>(q[3])) - 1) < 1e-6;
  return r.net
      .add("Attention", bottoms,
           cat("attention_param { heads: ", q[1], k[1] == q[1] ? "" : cat(" kv_heads: ", k[1]),
               found.causal ? " causal: true" : "",
               usual ? "" : " scale: " + real_text(found.scale), " }"))
      .reshaped({q[0], q[2], q[1], q[3]})
      .transposed({0, 2, 1, 3});
}

// The steps are taken off from the last to the first. A query that sees nothing gives zeros in the
// layer too.
MINI_REGISTER_IMPORT(
    {"MatMul(p=Softmax, v)", "MatMul(Where(IsNaN(p), 0, p=Softmax), v)"}, [](OnnxReader& r) {
      const int64_t axis = r.of("p").integer("axis", r.opset() < 13 ? 1 : -1);
      r.peel("p", "Softmax(_)");
      const bool added = r.peel("p", "Add(_=MatMul, bias)") ||
                         r.peel("p", "Add(_=Mul(MatMul, #c), bias)") ||
                         r.peel("p", "Add(_=Div(MatMul, #c), bias)") ||
                         r.peel("p", "Add(_=Where($c, Div(MatMul, #d), #e), bias)");
      const bool chosen = r.peel("p", "Where(flags, _, #low)");
      Found found;
      const auto unscale = [&](const char* name) {
        const bool times = r.peel(name, "Mul(_, #factor)");
        if (times || r.peel(name, "Div(_, #factor)"))
          found.scale *= times ? r.scalar("factor") : 1 / r.scalar("factor");
      };
      unscale("p");
      require(r.peel("p", "MatMul(_, k)"), "it is no attention");
      unscale("p");
      unscale("k");

      // With three axes, the first counts the heads of all samples.
      const Given& q = r["p"];
      const int rank = q.rank();
      require((rank == 3 || rank == 4) && r["k"].rank() == rank && r["v"].rank() == rank &&
                  q.axis(axis) == rank - 1 && (!chosen || r.scalar("low") <= kHiding) &&
                  (rank == 4 || !(added || chosen)),
              "it is no attention");
      const int64_t samples = rank == 3 && q.dim(0) % r.net.batch == 0 ? r.net.batch : q.dim(0);
      for (const char* name : {"p", "k", "v"}) {
        const Given& x = r[name];
        require(x.shape.slice(0, rank - 2) == q.shape.slice(0, rank - 2), "its factors repeat");
        found.qkv.push_back(
            x.reshaped({samples, x.shape.count(0, rank - 2) / samples, x.dim(-2), x.dim(-1)}));
      }
      found.qkv[1] = r.net.moved(found.qkv[1], [](const Given& x) {
        return x.transposed({0, 1, 3, 2});
      });
      if (added) found.add_mask(r["bias"], as_added);
      if (chosen) {
        require(!found.mask || r["flags"].is_constant(), "it has two masks");
        found.add_mask(r["flags"], as_flag);
      }
      return as_attention(r, found).reshaped(q.shape);
    });

MINI_REGISTER_IMPORT({"Attention"}, [](OnnxReader& r) {
  Found found{.causal = r.integer("is_causal", 0) != 0};
  const bool flat = r.in().rank() == 3;
  for (int i = 0; i < 3; ++i) {
    const Given& x = r.in(i);
    require(x.rank() == (flat ? 3 : 4), "its inputs have neither three axes nor four");
    const int64_t heads =
        std::max<int64_t>(r.integer(i == 0 ? "q_num_heads" : "kv_num_heads", x.dim(1)), 1);
    found.qkv.push_back(
        flat ? x.reshaped({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).transposed({0, 2, 1, 3})
             : x);
  }
  require(r.real("softcap", 0) == 0, "it has a softcap");
  r.integer("qk_matmul_output_mode", 0);
  found.scale = r.real("scale", 1 / std::sqrt(static_cast<double>(found.qkv[0].dim(3))));
  if (r.has(3)) found.add_mask(r.in(3), r.in(3).integral ? as_flag : as_added);
  const Given y = as_attention(r, found);
  return flat ? y.transposed({0, 2, 1, 3}).reshaped(r.in().shape) : y;
});

}  // namespace
}  // namespace mini
