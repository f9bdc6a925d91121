// Attention: softmax(q k' * scale) v for each head.
//
// A GPU's library takes most cases in 16 bits. For the rest, the heads are first laid out as
// matrices, one for each sample and each head of keys. The queries that share those keys are its
// rows, token by token. Queries are then taken a tile at a time, so the scores never exist whole.
// Backward computes them again from each row's maximum and sum.
#include "layers/sequence/attention_kernels.h"

namespace mini {
namespace {

using namespace attention;  // NOLINT(*-using-namespace)

// Some rows of each matrix, as a product takes them.
struct SomeRows {
  Tensor tensor;
  int64_t apart = 0;

  SomeRows(const Tensor& whole, int64_t first, int64_t count)
      : tensor(whole.data<float>() + first * whole.dim(2), {whole.shape().with(1, count)},
               whole.device(), whole.reporter()),
        apart(whole.shape().count(1)) {}
  SomeRows(Tensor whole) : tensor(std::move(whole)) {}
};

void multiply_rows(Run& r, const SomeRows& c, const SomeRows& a, const SomeRows& b,
                   bool transpose_a, bool transpose_b) {
  r.multiply({.c = c.tensor,
              .a = a.tensor,
              .b = b.tensor,
              .transpose_a = transpose_a,
              .transpose_b = transpose_b,
              .apart = {c.apart, a.apart, b.apart}});
}

// The start of a temporary, under a shape that needs no more.
Tensor start_of(const Tensor& memory, const Shape& shape) {
  return {memory.raw(), {shape}, memory.device(), memory.reporter()};
}

class Attention : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("attention_param");
    packed_ = s.bottom_count() < 3;
    masked_ = s.bottom_count() == (packed_ ? 2 : 4);
    causal_ = o.flag("causal");
    find_heads(s, o);
    dropout_ = o.real("dropout_ratio");
    if (dropout_ < 0 || dropout_ >= 1)
      o.refuse("dropout_ratio", cat("dropout_ratio is ", dropout_), "set it in [0, 1)");
    if (s.phase() == Phase::test) dropout_ = 0;
    if (o.has("rotary_base")) find_frequencies(o);
    q_.scale = o.has("scale") ? o.real("scale") : 1 / std::sqrt(static_cast<float>(q_.size));

    std::vector<Slot> reads = {s.top(0, {samples_, queries_, q_.count * q_.size}).any_type(),
                               s.scratch({matrices(), queries_ * q_.shared, 2})};
    if (masked_)
      s.bottom(packed_ ? 1 : 3)
          .shaped({samples_, keys_}, "a mask has a 1 or a 0 for each key")
          .mask();
    for (int i = 0; i < s.bottom_count(); ++i) reads.push_back(s.bottom(i));
    s.backward_reads(reads);
    if (s.node().cache_size > 0) keep_cache(s, o);
  }

  void find_heads(Setup& s, const Options& o) {
    const int64_t heads = o.extent("heads");
    const int64_t groups = o.has("kv_heads") ? o.extent("kv_heads").size : heads;
    if (heads % groups != 0)
      o.refuse("kv_heads", cat("kv_heads is ", groups, ", which does not divide ", heads),
               "give a divisor of heads");
    const Port q = s.bottom(0).rank(3).any_type();
    const int64_t parts = packed_ ? heads + 2 * groups : heads;
    if (heads > q.dim(2) || q.dim(2) % parts != 0) {
      q.mismatch(
          cat("the last axis has the size ", q.dim(2).size, ", which is not ", parts, " heads"),
          packed_ ? "a single bottom holds the heads of the queries, the keys and the values, side "
                    "by side"
                  : "choose a number of heads that divides it");
    }
    const int64_t size = q.dim(2) / parts;
    samples_ = q.dim(0);
    queries_ = q.dim(1);
    keys_ = packed_ || causal_ ? queries_ : s.bottom(1).rank(3).dim(1).size;
    for (int i = 1; i < 3 && !packed_; ++i)
      s.bottom(i).any_type().shaped({samples_, keys_, groups * size},
                                    "keys and values have kv_heads heads of the queries' size, and "
                                    "under causal as many tokens");
    q_ = {0, heads, heads / groups, size};
    k_ = {packed_ ? heads * size : 0, groups, 1, size};
    v_ = {packed_ ? (heads + groups) * size : 0, groups, 1, size};
  }

  void find_frequencies(const Options& o) {
    const float base = o.real("rotary_base");
    if (!(base > 1) || q_.size % 2 != 0)
      o.refuse("rotary_base", cat("rotary_base is ", base, ", and a head has the size ", q_.size),
               "give a base such as 10000, and heads of an even size");
    for (int64_t d = 0; d < q_.size; d += 2)
      frequencies_.push_back(1 /
                             std::pow(base, static_cast<float>(d) / static_cast<float>(q_.size)));
    q_.rotates = k_.rotates = true;
  }

  void keep_cache(Setup& s, const Options& o) {
    if (!causal_ || masked_)
      o.refuse("causal", "a text can be continued only through causal attention with no mask",
               "give a net that predicts each token from those before it");
    keys_ = s.node().cache_size;
    k_.cached = v_.cached = true;
    for (int i = 0; i < 2; ++i)
      s.node().port(s.scratch(matrices_of(k_, key_rows()))).lasting = true;
  }

  int64_t matrices() const { return samples_ * k_.count; }
  int64_t key_rows() const { return round_up(keys_, kKeys); }
  int64_t tile_rows() const { return std::min(kTile, queries_) * q_.shared; }
  Shape matrices_of(const Heads& heads, int64_t tokens) const {
    return {matrices(), tokens * heads.shared, heads.size};
  }
  Heads result() const { return {0, q_.count, q_.shared, q_.size}; }

  template <bool ToMatrices>
  void move(Run& r, const Heads& heads, const Tensor& blob, const Tensor& laid_out,
            const Tensor& sums = {}) const {
    // Rows beyond the blob's tokens become zeros, but not those of a cache.
    const int64_t tokens =
        ToMatrices && !heads.cached ? laid_out.dim(1) / heads.shared : blob.dim(1);
    const Tensor frequencies = heads.rotates ? r.constant(frequencies_) : Tensor();
    with_lanes(heads.rotates ? heads.size / 2 : heads.size, [&]<int N>() {
      MoveHeads<N, ToMatrices> kernel{blob,  laid_out,         {}, {}, static_cast<bool>(sums),
                                      heads, r.context().state};
      if (frequencies) kernel.frequencies = frequencies;
      if (sums) kernel.sums = sums;
      r.for_each({samples_, tokens, heads.count, heads.size / N}, kernel);
    });
  }

  Tensor laid_out(Run& r, const Heads& heads, const Tensor& blob, int64_t tokens,
                  int cache = 0) const {
    Tensor out = heads.cached ? r.scratch(cache) : r.temporary(matrices_of(heads, tokens));
    move<true>(r, heads, blob, out);
    return out;
  }

  std::array<Tensor, 3> operands(Run& r) const {
    return {laid_out(r, q_, r.bottom(0), queries_),
            laid_out(r, k_, r.bottom(packed_ ? 0 : 1), key_rows(), 1),
            laid_out(r, v_, r.bottom(packed_ ? 0 : 2), key_rows(), 2)};
  }

  // Calls work(tile, the shape of its scores) for each.
  template <class Work>
  void each_tile(Run& r, const Work& work) const {
    const int64_t all_rows = queries_ * q_.shared;
    Tile tile{{},    0,       0,       all_rows, k_.count,   q_.shared,
              keys_, masked_, causal_, dropout_, r.random(), r.context().state};
    if (masked_) tile.mask = r.bottom(packed_ ? 1 : 3);
    for (; tile.first < all_rows; tile.first += tile.rows) {
      tile.rows = std::min(tile_rows(), all_rows - tile.first);
      const int64_t keys = causal_ && !k_.cached ? (tile.first + tile.rows) / q_.shared : keys_;
      work(tile, Shape{matrices(), tile.rows, round_up(keys, kKeys)});
    }
  }

  // Gives false, having done nothing, if the library has no kernel. It is not asked for a query
  // that may see no key, since it does not say what that gives.
  bool by_library(Run& r, bool backward) const {
    const Type type = r.top(0).type();
    if (!r.on_gpu() || !is_narrow(type) || k_.cached || (masked_ && causal_)) return false;
    Attending a{q_.count, k_.count, q_.size, q_.scale, causal_, dropout_};
    const std::array<Heads, 3> parts = {q_, k_, v_};
    const auto turned = [&](int i) {
      return r.temporary({samples_, i == 0 ? queries_ : keys_, parts[i].count * q_.size}, type);
    };
    for (int i = 0; i < 3; ++i) {
      a.values[i] = parts[i].rotates ? Attending::Part{turned(i)}
                                     : Attending::Part{r.bottom(packed_ ? 0 : i), parts[i].first};
    }
    a.values[3] = {r.top(0)};
    a.totals = r.scratch(0);
    if (masked_) a.bias = r.temporary({samples_, keys_}, type);
    Device& device = r.context().device;
    if (!device.can_attend(a, r)) return false;

    // As one matrix for each sample, they lie as a blob does.
    const auto turn = [&]<bool In>(int i, const Tensor& blob, const Tensor& other) {
      const Heads all{parts[i].first, parts[i].count, parts[i].count, q_.size, 1, true};
      move<In>(r, all, blob, other.reshaped({samples_, -1, q_.size}));
    };
    for (int i = 0; i < 2 && q_.rotates; ++i)
      turn.operator()<true>(i, r.bottom(packed_ ? 0 : i), a.values[i].tensor);
    if (masked_) r.map(a.bias, MaskToBias{}, r.bottom(packed_ ? 1 : 3));
    if (dropout_ > 0) {
      a.seed = r.temporary({2, sizeof(int64_t)}, Type::u8);
      r.for_each({2}, DrawSeed{static_cast<int64_t*>(a.seed.raw()), r.random()});
    }
    for (int i = 0; i < 3 && backward; ++i)
      a.gradients[i] = {parts[i].rotates ? turned(i) : r.bottom_diff(packed_ ? 0 : i),
                        a.values[i].first};
    if (backward) a.gradients[3] = {r.top_diff(0)};
    if (!backward) r.map(a.totals, Constant{0});  // the library fills only half of them
    device.attend(a, r);
    for (int i = 0; i < 2 && backward && q_.rotates; ++i)
      turn.operator()<false>(i, r.bottom_diff(packed_ ? 0 : i), a.gradients[i].tensor);
    return true;
  }

  void forward(Run& r) const override {
    if (by_library(r, false)) return;
    const std::array<Tensor, 3> qkv = operands(r);
    const Tensor out = r.temporary(qkv[0].shape());
    const Tensor memory = r.temporary({matrices(), tile_rows(), key_rows()});
    each_tile(r, [&](const Tile& tile, const Shape& shape) {
      const Tensor scores = start_of(memory, shape);
      const Tensor rows = scores.reshaped({-1, shape[2]});
      multiply_rows(r, scores, {qkv[0], tile.first, tile.rows}, {qkv[1], 0, shape[2]}, false, true);
      r.reduce(rows.dim(0), shape[2] / kKeys, FindMaxima{rows, r.scratch(0), tile});
      r.reduce(rows.dim(0), shape[2] / kKeys, Exponentiate{rows, r.scratch(0), tile});
      multiply_rows(r, {out, tile.first, tile.rows}, scores, {qkv[2], 0, shape[2]}, false, false);
    });
    move<false>(r, result(), r.top(0), out, r.scratch(0));
  }

  void backward(Run& r) const override {
    if (by_library(r, true)) return;
    const std::array<Tensor, 3> qkv = operands(r);
    const Tensor dy = laid_out(r, result(), r.top_diff(0), queries_);
    const Tensor dq =
        laid_out(r, result(), r.top(0), queries_);  // the top, until the dots are taken
    const Tensor dots = r.temporary(dy.shape().slice(0, 2));
    with_lanes(q_.size, [&]<int N>() {
      r.reduce(
          dots.count(), q_.size / N,
          DotRows<N>{dy.reshaped({-1, q_.size}), dq.reshaped({-1, q_.size}), dots.reshaped({-1})});
    });
    const Tensor dk = r.temporary(qkv[1].shape());
    const Tensor dv = r.temporary(qkv[1].shape());
    const Tensor for_terms = r.temporary(qkv[1].shape());
    const Tensor for_scores = r.temporary({matrices(), tile_rows(), key_rows()});
    const Tensor for_gradients = r.temporary(for_scores.shape());
    for (const Tensor& sums : {dk, dv}) r.map(sums, Constant{0});
    each_tile(r, [&](const Tile& tile, const Shape& shape) {
      const int64_t keys = shape[2];
      const Tensor scores = start_of(for_scores, shape);
      const Tensor gradients = start_of(for_gradients, shape);
      const SomeRows q(qkv[0], tile.first, tile.rows);
      const SomeRows of_top(dy, tile.first, tile.rows);
      multiply_rows(r, scores, q, {qkv[1], 0, keys}, false, true);
      multiply_rows(r, gradients, of_top, {qkv[2], 0, keys}, false, true);
      r.for_each({shape.count(0, 2), keys / kKeys},
                 BackThroughSoftmax{scores.reshaped({-1, keys}), gradients.reshaped({-1, keys}),
                                    r.scratch(0), dots, tile});
      multiply_rows(r, {dq, tile.first, tile.rows}, gradients, {qkv[1], 0, keys}, false, false);
      const auto add_to = [&](const Tensor& sums, const Tensor& weights, const SomeRows& rows) {
        const Tensor terms = start_of(for_terms, {matrices(), keys, k_.size});
        multiply_rows(r, terms, weights, rows, true, false);
        r.for_each({matrices(), keys * k_.size / kKeys}, AddRows{sums, terms});
      };
      add_to(dk, gradients, q);
      add_to(dv, scores, of_top);
    });
    move<false>(r, q_, r.bottom_diff(0), dq);
    move<false>(r, k_, r.bottom_diff(packed_ ? 0 : 1), dk);
    move<false>(r, v_, r.bottom_diff(packed_ ? 0 : 2), dv);
  }

  // As [samples, groups, shared, tokens, size], so that a group's keys repeat for its queries.
  OnnxWriter::Name onnx_heads(OnnxWriter& w, const Heads& heads, int bottom, int64_t tokens) const {
    auto x = w.bottom(packed_ ? 0 : bottom);
    if (packed_) x = w.slice(x, 2, heads.first, heads.first + heads.count * heads.size);
    x = w.op("Transpose", {w.reshape(x, {0, 0, k_.count, heads.shared, heads.size})},
             {{"perm", Integers{0, 2, 3, 1, 4}}});
    if (!heads.rotates) return x;
    const int64_t half = heads.size / 2;
    Array cosines = Array::zeros({tokens, heads.size});
    Array sines = cosines;
    for (int64_t i = 0; i < tokens * heads.size; ++i) {
      const int64_t token = i / heads.size;
      const float angle = static_cast<float>(token) * frequencies_[i % half];
      cosines.values[i] = std::cos(angle);
      sines.values[i] = i % heads.size < half ? -std::sin(angle) : std::sin(angle);
    }
    const auto partners =
        w.op("Concat", {w.slice(x, 4, half, heads.size), w.slice(x, 4, 0, half)}, {{"axis", 4}});
    return w.op("Add", {w.op("Mul", {x, w.graph.constant(cosines)}),
                        w.op("Mul", {partners, w.graph.constant(sines)})});
  }

  void to_onnx(OnnxWriter& w) const override {
    if (dropout_ > 0)
      w.refuse("dropout that stays random has no ONNX form", "remove the layer's phase: TRAIN");
    const auto keys =
        w.op("Transpose", {onnx_heads(w, k_, 1, keys_)}, {{"perm", Integers{0, 1, 2, 4, 3}}});
    auto scores = w.op("MatMul", {w.affine(onnx_heads(w, q_, 0, queries_), q_.scale, 0), keys});
    OnnxWriter::Name seen =
        masked_ ? w.reshape(w.bottom(packed_ ? 1 : 3), {0, 1, 1, 1, keys_}) : "";
    if (causal_) {
      const auto tokens =
          w.op("Range", {w.scalar(0), w.scalar(static_cast<float>(keys_)), w.scalar(1)});
      const auto earlier = w.as_floats(w.op("LessOrEqual", {tokens, w.reshape(tokens, {-1, 1})}));
      seen = masked_ ? w.op("Mul", {seen, earlier}) : earlier;
    }
    constexpr float kHidden = 1e30F;
    if (!seen.empty()) scores = w.op("Add", {scores, w.affine(seen, kHidden, -kHidden)});
    auto shares = w.op("Softmax", {scores}, {{"axis", -1}});
    if (masked_ && causal_) shares = w.op("Mul", {shares, seen});  // for a query that sees nothing
    const auto y = w.op("MatMul", {shares, onnx_heads(w, v_, 2, keys_)});
    w.top(0, w.reshape(w.op("Transpose", {y}, {{"perm", Integers{0, 3, 1, 2, 4}}}),
                       {0, 0, q_.count * q_.size}));
  }

  Heads q_{}, k_{}, v_{};
  int64_t samples_ = 0, queries_ = 0, keys_ = 0;
  bool packed_ = false, masked_ = false, causal_ = false;
  float dropout_ = 0;
  std::vector<float> frequencies_;
};

MINI_REGISTER_LAYER("Attention", Attention)
    .options("attention_param", {{"heads", Field::Kind::integer},
                                 {"kv_heads", Field::Kind::integer},
                                 {"causal", false},
                                 {"dropout_ratio", 0.0},
                                 {"rotary_base", Field::Kind::real},
                                 {"scale", Field::Kind::real}})
    .doc(
        "`softmax(q * transpose(k) * scale) * v` for each head, where `scale` is by default 1 over "
        "the root of a head's size. It takes the three bottoms q, k and v, or one that holds them "
        "side by side. Each has the axes samples, tokens and width. A further bottom is a mask, "
        "with a 0 for each key that is padding and a 1 for the others. With `causal` a token sees "
        "only itself and those before it, and gives zeros if all of these are padding. With fewer "
        "`kv_heads` than `heads`, neighbouring heads share their keys and values. `rotary_base` "
        "turns element d of a head with element d + size / 2, by the token's position.")
    .example("attention_param { heads: 2 causal: true }", {{2, 5, 48}})
    .example("attention_param { heads: 2 scale: 0.7 }", {{2, 3, 6}, {2, 9, 6}, {2, 9, 6}, {2, 9}})
    .example("attention_param { heads: 4 kv_heads: 2 causal: true rotary_base: 100 }",
             {{2, 6, 16}, {2, 6}})
    .example("attention_param { heads: 1 causal: true dropout_ratio: 0.3 }", {{1, 70, 6}});

}  // namespace
}  // namespace mini
