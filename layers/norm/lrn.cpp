// LRN: y = x * s^-beta, where s = k + alpha * the mean of x^2 over a neighbourhood. Then
// dx = dy * s^-beta - 2 beta x * alpha * the mean over the neighbourhood of dy x s^(-beta - 1).
#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

struct Norm {
  float k, weight, beta;  // weight is alpha over the neighbourhood's size
  int channel_reach, pixel_reach;

  // Of the elements or their squares, around each of N channels from c on. The view is as stored.
  template <int N, bool Squares, class View4>
  MINI_KERNEL Pack<N> sum(const View4& from, int64_t n, int64_t y, int64_t x, int64_t c) const {
    Pack<N> total;
    if (channel_reach > 0) {
      const auto end = static_cast<int>(lesser<int64_t>(N + channel_reach, from.dim(3) - c));
      for (auto i = static_cast<int>(-lesser<int64_t>(channel_reach, c)); i < end; ++i) {
        const float value = from(n, y, x, c + i);
        const float term = Squares ? value * value : value;
        MINI_UNROLL
        for (int k = 0; k < N; ++k) total[k] += N == 1 || abs(i - k) <= channel_reach ? term : 0;
      }
      return total;
    }
    for (int64_t v = greater<int64_t>(y - pixel_reach, 0);
         v <= lesser(y + pixel_reach, from.dim(1) - 1); ++v) {
      for (int64_t h = greater<int64_t>(x - pixel_reach, 0);
           h <= lesser(x + pixel_reach, from.dim(2) - 1); ++h) {
        const Pack<N> values = from.template load<N>(n, v, h, c);
        total = total + (Squares ? values * values : values);
      }
    }
    return total;
  }
};

// Backward first stores each element's pull, dy x s^(-beta - 1). Each launch works out s afresh.
enum class Gives : uint8_t { top, pulls, gradient };

template <int N>
struct AnyLrn {
  View<const Real, 4> x;
  View<Real, 4> out;
  Norm norm;
  Gives gives;
  View<const Real, 4> dy;
  View<const float, 4> pulls;

  MINI_KERNEL void operator()(int64_t n, int64_t v, int64_t h, int64_t pack) const {
    const int64_t c = pack * N;
    const Pack<N> own = x.load<N>(n, v, h, c);
    const Pack<N> squares = norm.sum<N, true>(x, n, v, h, c);
    const float exponent = gives == Gives::pulls ? -norm.beta - 1 : -norm.beta;
    Pack<N> result;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) result[k] = powf(norm.k + norm.weight * squares[k], exponent);
    if (gives != Gives::gradient) result = result * own;
    if (gives != Gives::top) result = result * dy.load<N>(n, v, h, c);
    if (gives == Gives::gradient)
      result =
          result + own * norm.sum<N, false>(pulls, n, v, h, c) * (-2 * norm.beta * norm.weight);
    out.store(result, n, v, h, c);
  }
};

// The tuned form, for the settings that nearly every net has: five channels and beta 0.75. A thread
// takes a pack of channels of a pixel and four more on each side, and nothing is kept for backward.
constexpr int kHalo = 4;

template <int N>
struct Neighbourhood {
  float at[N + 2 * kHalo];

  template <class T>
  MINI_KERNEL Neighbourhood(const View32<const T, 2>& from, int row, int c) {
    const Pack<kHalo> before = from.template load_if<kHalo>(c > 0, row, c - kHalo);
    const Pack<N> own = from.template load<N>(row, c);
    const Pack<kHalo> after = from.template load_if<kHalo>(c + N < from.dim(1), row, c + N);
    MINI_LANES
    for (int k = 0; k < kHalo; ++k) at[k] = before[k];
    MINI_LANES
    for (int k = 0; k < N; ++k) at[kHalo + k] = own[k];
    MINI_LANES
    for (int k = 0; k < kHalo; ++k) at[kHalo + N + k] = after[k];
  }

  MINI_KERNEL float squares(int i) const {
    return at[i - 2] * at[i - 2] + at[i - 1] * at[i - 1] + at[i] * at[i] + at[i + 1] * at[i + 1] +
           at[i + 2] * at[i + 2];
  }
};

MINI_KERNEL float inverse_root(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1 / sqrtf(x);
#endif
}

// s^-0.75, and 1 / s.
struct Powers {
  float three_quarters, inverse;

  MINI_KERNEL explicit Powers(float s) {
    const float root = inverse_root(s);
    inverse = root * root;
    three_quarters = inverse * inverse_root(root);
  }
};

template <class T, int N>
struct TunedForward {
  View32<const T, 2> x;
  View32<T, 2> y;
  Norm norm;

  MINI_KERNEL void operator()(int row, int pack) const {
    const Neighbourhood<N> in(x, row, pack * N);
    Pack<N> out;
    MINI_LANES
    for (int k = 0; k < N; ++k)
      out[k] =
          in.at[kHalo + k] * Powers(norm.k + norm.weight * in.squares(kHalo + k)).three_quarters;
    y.store(out, row, pack * N);
  }
};

template <class T, int N>
struct TunedBackward {
  View32<const T, 2> x, dy;
  View32<T, 2> dx;
  Norm norm;

  MINI_KERNEL void operator()(int row, int pack) const {
    const Neighbourhood<N> in(x, row, pack * N);
    const Neighbourhood<N> g(dy, row, pack * N);
    float direct[N + 4];
    float pull[N + 4];
    MINI_LANES
    for (int i = 0; i < N + 4; ++i) {
      const Powers powers(norm.k + norm.weight * in.squares(i + 2));
      direct[i] = g.at[i + 2] * powers.three_quarters;
      pull[i] = direct[i] * in.at[i + 2] * powers.inverse;
    }
    Pack<N> out;
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      out[k] =
          direct[k + 2] - 1.5F * norm.weight * in.at[kHalo + k] *
                              (pull[k] + pull[k + 1] + pull[k + 2] + pull[k + 3] + pull[k + 4]);
    }
    dx.store(out, row, pack * N);
  }
};

// A CPU needs long packs to fill its vectors between the two halos.
template <class Body>
void with_tuned_packs(const Run& r, const Body& body) {
  const Tensor x = r.bottom(0);
  if (!r.on_gpu() && x.type() == Type::f32 && x.dim(1) % 32 == 0)
    return body.template operator()<float, 32>();
  with_type(x.type(), [&]<class T>() { body.template operator()<T, 8>(); });
}

class Lrn : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("lrn_param");
    o.hint("engine");
    const int64_t size = o.extent("local_size");
    if (size % 2 == 0) o.refuse("local_size", cat("local_size is ", size), "use an odd size");
    const bool across = o.text("norm_region") == "ACROSS_CHANNELS";
    const auto reach = static_cast<int>(size / 2);
    // Within a channel Caffe ignores k, and trained weights depend on that.
    norm_ = {across ? o.real("k") : 1,
             o.real("alpha") / static_cast<float>(size) / static_cast<float>(across ? 1 : size),
             o.real("beta"), across ? reach : 0, across ? 0 : reach};
    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    s.top(0, x.shape()).any_type().channels_last();
    tuned_ = across && size == 5 && norm_.beta == 0.75F && norm_.k > 0 && x.dim(1) % 8 == 0 &&
             x.count() <= INT32_MAX;
    const auto axis = [&](int a) {
      const auto side = static_cast<int>(std::min<int64_t>(x.dim(a), 1 << 30));
      return Sliding::Axis{side, side, 2 * reach + 1, 1, reach};
    };
    if (const Sliding window{axis(2), axis(3)}; !across && window.is_small()) window_ = window;
    if (!window_) return s.backward_reads({x});
    s.backward_reads({x, s.scratch(x.shape()).any_type().channels_last()});
    s.formulas();
  }

  // Scratch keeps the logarithm of s.
  void forward_over_windows(Run& r) const {
    const Term x = r.bottom(0);
    const Term size = log(1 + norm_.weight * over_windows(Verb::pool, *window_, {x * x}));
    r.write(r.scratch(0), size);
    r.write(r.top(0), x * exp(size * -norm_.beta));
  }

  void backward_over_windows(Run& r) const {
    const Term x = r.bottom(0);
    const Term dy = r.top_diff(0);
    const Term size = r.scratch(0);
    const Term pulls = over_windows(Verb::pool, *window_, {dy * x * exp(size * (-norm_.beta - 1))});
    r.write(r.bottom_diff(0),
            dy * exp(size * -norm_.beta) - x * pulls * (2 * norm_.beta * norm_.weight));
  }

  void forward(Run& r) const override {
    if (window_) return forward_over_windows(r);
    if (!tuned_) return launch(r, Gives::top, r.top(0));
    const Tensor x = pixel_rows(r.bottom(0));
    with_tuned_packs(r, [&]<class T, int N>() {
      r.for_each({x.dim(0), x.dim(1) / N}, TunedForward<T, N>{x, pixel_rows(r.top(0)), norm_});
    });
  }

  void backward(Run& r) const override {
    if (window_) return backward_over_windows(r);
    if (!tuned_) {
      const Tensor pulls = r.temporary({r.bottom(0).count()});
      launch(r, Gives::pulls, pulls);
      return launch(r, Gives::gradient, r.bottom_diff(0), pulls);
    }
    const Tensor x = pixel_rows(r.bottom(0));
    with_tuned_packs(r, [&]<class T, int N>() {
      r.for_each(
          {x.dim(0), x.dim(1) / N},
          TunedBackward<T, N>{x, pixel_rows(r.top_diff(0)), pixel_rows(r.bottom_diff(0)), norm_});
    });
  }

  void to_onnx(OnnxWriter& w) const override {
    const Options o = w.options("lrn_param");
    const int64_t size = o.integer("local_size");
    const auto& x = w.bottom(0);
    if (o.text("norm_region") == "ACROSS_CHANNELS") {
      return w.top(0, w.op("LRN", {x},
                           {{"size", size},
                            {"alpha", o.real("alpha")},
                            {"beta", norm_.beta},
                            {"bias", norm_.k}}));
    }
    const auto mean = w.op("AveragePool", {w.op("Mul", {x, x})},
                           {{"kernel_shape", Integers(2, size)},
                            {"pads", Integers(4, size / 2)},
                            {"count_include_pad", 1}});
    w.top(0, w.op("Mul",
                  {x, w.op("Pow", {w.affine(mean, o.real("alpha"), 1), w.scalar(-norm_.beta)})}));
  }

  void launch(Run& r, Gives gives, const Tensor& out, const Tensor& pulls = {}) const {
    const Tensor x = r.bottom(0);
    const Shape stored = {x.dim(0), x.dim(2), x.dim(3), x.dim(1)};
    with_lanes(stored[3], [&]<int N>() {
      AnyLrn<N> kernel{x.as_stored(stored), out.as_stored(stored), norm_, gives};
      if (gives != Gives::top) kernel.dy = r.top_diff(0).as_stored(stored);
      if (gives == Gives::gradient) kernel.pulls = pulls.as_stored(stored);
      r.for_each(stored.with(3, stored[3] / N), kernel);
    });
  }

  Norm norm_{};
  bool tuned_ = false;
  std::optional<Sliding> window_;  // within a channel, if formulas can take it
};

MINI_REGISTER_LAYER("LRN", Lrn)
    .doc(
        "`y = x / (k + alpha * m)^beta`, where m is the mean of the squares over `local_size` "
        "neighbouring channels, or over a square of pixels. Within a channel, k is 1 whatever "
        "the option says, as in Caffe.")
    .example("", {{2, 24, 2, 2}})
    .example("", {{1, 64, 2, 1}})
    .example("lrn_param { local_size: 3 beta: 0.5 k: 2 }", {{2, 5, 2, 2}})
    .example("lrn_param { local_size: 7 }", {{1, 16, 1, 2}})
    .example("lrn_param { local_size: 9 norm_region: WITHIN_CHANNEL }", {{1, 8, 6, 2}})
    .example("lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", {{1, 2, 4, 5}});

MINI_REGISTER_IMPORT({"LRN"}, [](OnnxReader& r) {
  return r.net.add("LRN", {r.in()},
                   cat("lrn_param { local_size: ", r.integer("size"), " alpha: ",
                       real_text(r.real("alpha", 1e-4)), " beta: ", real_text(r.real("beta", 0.75)),
                       " k: ", real_text(r.real("bias", 1)), " }"));
});

}  // namespace
}  // namespace mini
