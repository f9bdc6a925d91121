// LRN: y = x * s^-beta, where s = k + alpha * the mean of x^2 over a neighbourhood. Then
// dx = dy * s^-beta - 2 beta x * alpha * the mean over the neighbourhood of dy x s^(-beta - 1).
#include "layers/mini.h"

namespace mini {
namespace {

struct Norm {
  float k, weight, beta;  // weight is alpha over the neighbourhood's size
  int channel_reach, pixel_reach;

  template <class Term>
  MINI_KERNEL float sum(const Term& term, int64_t c, int64_t y, int64_t x) const {
    const auto& shape = term.x;
    float total = 0;
    for (int64_t i = greater<int64_t>(c - channel_reach, 0);
         i <= lesser(c + channel_reach, shape.dim(1) - 1); ++i) {
      for (int64_t v = greater<int64_t>(y - pixel_reach, 0);
           v <= lesser(y + pixel_reach, shape.dim(2) - 1); ++v) {
        for (int64_t h = greater<int64_t>(x - pixel_reach, 0);
             h <= lesser(x + pixel_reach, shape.dim(3) - 1); ++h)
          total += term(i, v, h);
      }
    }
    return total;
  }
};

struct Square {
  const View<const float, 4>& x;
  int64_t n;
  MINI_KERNEL float operator()(int64_t c, int64_t v, int64_t h) const {
    return x(n, c, v, h) * x(n, c, v, h);
  }
};

struct Pull {
  const View<const float, 4>&x, &dy, &s;
  int64_t n;
  float beta;
  MINI_KERNEL float operator()(int64_t c, int64_t v, int64_t h) const {
    return dy(n, c, v, h) * x(n, c, v, h) * powf(s(n, c, v, h), -beta - 1);
  }
};

struct Forward {
  View<const float, 4> x;
  View<float, 4> s, y;
  Norm norm;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t v, int64_t h) const {
    const float scale = norm.k + norm.weight * norm.sum(Square{x, n}, c, v, h);
    s(n, c, v, h) = scale;
    y(n, c, v, h) = x(n, c, v, h) * powf(scale, -norm.beta);
  }
};

struct Backward {
  View<const float, 4> x, s, dy;
  View<float, 4> dx;
  Norm norm;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t v, int64_t h) const {
    const float pull = norm.sum(Pull{x, dy, s, n, norm.beta}, c, v, h);
    dx(n, c, v, h) = dy(n, c, v, h) * powf(s(n, c, v, h), -norm.beta) -
                     2 * norm.beta * norm.weight * x(n, c, v, h) * pull;
  }
};

// The tuned form, for the settings that nearly every net has: five channels and beta 0.75. A thread
// takes eight channels of a pixel and four more on each side, and nothing is kept for backward.
constexpr int kPack = 8;
constexpr int kHalo = 4;

struct Neighbourhood {
  float at[kPack + 2 * kHalo];

  template <class T>
  MINI_KERNEL Neighbourhood(const View32<const T, 2>& from, int row, int c) {
    const Pack<kHalo> before = from.template load_if<kHalo>(c > 0, row, c - kHalo);
    const Pack<kPack> own = from.template load<kPack>(row, c);
    const Pack<kHalo> after = from.template load_if<kHalo>(c + kPack < from.dim(1), row, c + kPack);
    MINI_LANES
    for (int k = 0; k < kHalo; ++k) at[k] = before[k];
    MINI_LANES
    for (int k = 0; k < kPack; ++k) at[kHalo + k] = own[k];
    MINI_LANES
    for (int k = 0; k < kHalo; ++k) at[kHalo + kPack + k] = after[k];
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

template <class T>
struct TunedForward {
  View32<const T, 2> x;
  View32<T, 2> y;
  Norm norm;

  MINI_KERNEL void operator()(int row, int pack) const {
    const Neighbourhood in(x, row, pack * kPack);
    Pack<kPack> out;
    MINI_LANES
    for (int k = 0; k < kPack; ++k)
      out[k] =
          in.at[kHalo + k] * Powers(norm.k + norm.weight * in.squares(kHalo + k)).three_quarters;
    y.store(out, row, pack * kPack);
  }
};

template <class T>
struct TunedBackward {
  View32<const T, 2> x, dy;
  View32<T, 2> dx;
  Norm norm;

  MINI_KERNEL void operator()(int row, int pack) const {
    const Neighbourhood in(x, row, pack * kPack);
    const Neighbourhood g(dy, row, pack * kPack);
    float direct[kPack + 4];
    float pull[kPack + 4];
    MINI_LANES
    for (int i = 0; i < kPack + 4; ++i) {
      const Powers powers(norm.k + norm.weight * in.squares(i + 2));
      direct[i] = g.at[i + 2] * powers.three_quarters;
      pull[i] = direct[i] * in.at[i + 2] * powers.inverse;
    }
    Pack<kPack> out;
    MINI_LANES
    for (int k = 0; k < kPack; ++k) {
      out[k] =
          direct[k + 2] - 1.5F * norm.weight * in.at[kHalo + k] *
                              (pull[k] + pull[k + 1] + pull[k + 2] + pull[k + 3] + pull[k + 4]);
    }
    dx.store(out, row, pack * kPack);
  }
};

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
    const Port x = s.bottom(0).rank(4);
    const Port y = s.top(0, x.shape());
    tuned_ = across && size == 5 && norm_.beta == 0.75F && norm_.k > 0 && x.dim(1) % kPack == 0 &&
             x.count() <= INT32_MAX;
    if (!tuned_) return s.backward_reads({x, s.scratch(x.shape())});
    y.any_type().channels_last();
    s.backward_reads({x.any_type().channels_last()});
  }

  void forward(Run& r) const override {
    if (!tuned_)
      return r.for_each(r.top(0).shape(), Forward{r.bottom(0), r.scratch(0), r.top(0), norm_});
    const Tensor x = rows(r.bottom(0));
    with_type(x.type(), [&]<class T>() {
      r.for_each({x.dim(0), x.dim(1) / kPack}, TunedForward<T>{x, rows(r.top(0)), norm_});
    });
  }

  void backward(Run& r) const override {
    if (!tuned_)
      return r.for_each(r.bottom(0).shape(), Backward{r.bottom(0), r.scratch(0), r.top_diff(0),
                                                      r.bottom_diff(0), norm_});
    const Tensor x = rows(r.bottom(0));
    with_type(x.type(), [&]<class T>() {
      r.for_each({x.dim(0), x.dim(1) / kPack},
                 TunedBackward<T>{x, rows(r.top_diff(0)), rows(r.bottom_diff(0)), norm_});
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

  static Tensor rows(const Tensor& tensor) { return tensor.as_stored({-1, tensor.dim(1)}); }

  Norm norm_{};
  bool tuned_ = false;
};

MINI_REGISTER_LAYER("LRN", Lrn)
    .doc(
        "`y = x / (k + alpha * m)^beta`, where m is the mean of the squares over `local_size` "
        "neighbouring channels, or over a square of pixels. Within a channel, k is 1 whatever "
        "the option says, as in Caffe.")
    .example("", {{2, 24, 2, 2}})
    .example("lrn_param { local_size: 3 beta: 0.5 k: 2 }", {{2, 5, 2, 2}})
    .example("lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", {{1, 2, 4, 5}});

}  // namespace
}  // namespace mini
