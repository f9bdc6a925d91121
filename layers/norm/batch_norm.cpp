// BatchNorm, alone or fused with the Scale, the residual sum and the ReLU that follow it.
//
// It is bound by memory, and takes two passes each way over rows of channels: one for the sums,
// one to apply them. Backward finds the ReLU's mask again from x; after a residual sum it cannot,
// and one bit an element is kept.
//
// NVCaffe's form, `scale_bias`, has the Scale's two blobs itself, and keeps running averages where
// Caffe keeps sums. Its third blob divides nothing; here it says whether a batch has been seen.
#include "core/base/log.h"
#include "layers/dense/bias_gradient.h"

namespace mini {
namespace {

// What forward works out for each channel: y = (x - mean) * gain + shift.
enum Coefficient { kMean, kGain, kShift, kInverseDeviation, kCoefficients };

// A thread takes kRows rows, so that it loads the coefficients once and has several loads in
// flight. They lie kApart rows apart, so that neighbouring threads still touch neighbouring memory.
struct Tiling {
  static constexpr int kRows = 4;
  static constexpr int kApart = 32;

  int rows;

  MINI_KERNEL int groups() const { return ((rows - 1) / (kRows * kApart) + 1) * kApart; }
  MINI_KERNEL static int row(int group, int j) {
    const auto g = static_cast<unsigned>(group);
    return static_cast<int>(g / kApart * (kRows * kApart) + g % kApart) + j * kApart;
  }

  // A second pass starts where the first ended, since that part is still in the cache.
  MINI_KERNEL int reversed(int group) const { return groups() - 1 - group; }

  template <int N, class T>
  MINI_KERNEL void load(Pack<N> (&to)[kRows], const View32<T, 2>& from, int group, int c) const {
    MINI_UNROLL
    for (int j = 0; j < kRows; ++j)
      to[j] = from.template load<N>(lesser(row(group, j), rows - 1), c);
  }
};

template <int N>
struct TwoSums {
  Pack<N> first, second;

  MINI_KERNEL friend TwoSums operator+(const TwoSums& a, const TwoSums& b) {
    return {a.first + b.first, a.second + b.second};
  }
};

// The layer's blobs: sums of means and of variances, the factor that both are to be divided by,
// and a fused Scale's two.
struct Blobs {
  View32<float, 1> means, variances, factor;
  View32<const float, 1> gamma, beta;
  float eps;
  bool has_gamma, has_beta;

  template <int N>
  MINI_KERNEL void set(const View32<float, 2>& coefficients, int c, const Pack<N>& mean,
                       const Pack<N>& variance) const {
    Pack<N> gain = gamma.load_if<N>(has_gamma, c);
    const Pack<N> shift = beta.load_if<N>(has_beta, c);
    Pack<N> inverse;
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      inverse[k] = 1 / sqrtf(variance[k] + eps);
      gain[k] = (gain[k] + (has_gamma ? 0.0F : 1.0F)) * inverse[k];
    }
    coefficients.store(mean, kMean, c);
    coefficients.store(gain, kGain, c);
    coefficients.store(shift, kShift, c);
    coefficients.store(inverse, kInverseDeviation, c);
  }
};

struct StoredMoments {
  Blobs blobs;
  View32<float, 2> coefficients;
  bool averages;

  MINI_KERNEL void operator()(int c) const {
    const float factor = averages ? 1.0F : blobs.factor(0);
    const float scale = factor == 0 ? 0 : 1 / factor;
    blobs.set(coefficients, c, blobs.means.load<1>(c) * scale, blobs.variances.load<1>(c) * scale);
  }
};

// Sums are taken around the channel's first value, or a large mean would swamp the variance.
template <class T, int N>
struct BatchMoments {
  View32<const T, 2> x;
  Blobs blobs;
  View32<float, 2> coefficients;
  Tiling tiling;
  float memory;

  MINI_KERNEL TwoSums<N> operator()(int pack, int group) const {
    const Pack<N> origin = x.template load<N>(0, pack * N);
    Pack<N> in[Tiling::kRows];
    tiling.load(in, x, group, pack * N);
    TwoSums<N> sums;
    MINI_UNROLL
    for (int j = 0; j < Tiling::kRows; ++j) {
      if (Tiling::row(group, j) >= tiling.rows) continue;
      MINI_LANES
      for (int k = 0; k < N; ++k) {
        const float d = in[j][k] - origin[k];
        sums.first[k] += d;
        sums.second[k] += d * d;
      }
    }
    return sums;
  }

  MINI_KERNEL void finish(int pack, const TwoSums<N>& sums) const {
    const auto m = static_cast<float>(tiling.rows);
    const int c = pack * N;
    const Pack<N> offset = sums.first * (1 / m);
    const Pack<N> mean = x.template load<N>(0, c) + offset;
    const Pack<N> means = blobs.means.template load<N>(c);
    const Pack<N> variances = blobs.variances.template load<N>(c);
    Pack<N> variance = sums.second * (1 / m);
    MINI_LANES
    for (int k = 0; k < N; ++k) variance[k] = rectify(variance[k] - offset[k] * offset[k]);
    blobs.set(coefficients, c, mean, variance);
    blobs.means.store(means * memory + mean, c);
    blobs.variances.store(variances * memory + variance * (m > 1 ? m / (m - 1) : 1), c);
    if (pack == 0) blobs.factor(0) = memory * blobs.factor(0) + 1;
  }
};

// A reduction only so that finish() comes after every channel has read the factor.
struct BlendMoments {
  Blobs stored, batch;
  float memory;

  MINI_KERNEL float operator()(int64_t /*output*/, int c) const {
    const float kept = stored.factor(0) == 0 ? 0 : memory;
    stored.means(c) = kept * stored.means(c) + (1 - kept) * batch.means(c);
    stored.variances(c) = kept * stored.variances(c) + (1 - kept) * batch.variances(c);
    return 0;
  }
  MINI_KERNEL void finish(int64_t /*output*/, float /*total*/) const { stored.factor(0) = 1; }
};

// A filler for either blob implies it.
bool has_scale_bias(const Options& o) {
  return o.flag("scale_bias") || o.has("scale_filler") || o.has("bias_filler");
}

struct Fused {
  bool gamma = false;
  bool beta = false;
  bool residual = false;
  bool relu = false;

  MINI_KERNEL bool keeps_mask() const { return residual && relu; }
};

template <class T, int N>
struct Standardize {
  View32<const T, 2> x, residual;
  View32<const float, 2> coefficients;
  View32<T, 2> y;
  View32<uint8_t, 2> mask;
  Tiling tiling;
  Fused fused;

  MINI_KERNEL void operator()(int turn, int pack) const {
    const int group = tiling.reversed(turn);
    const int c = pack * N;
    Pack<N> in[Tiling::kRows];
    Pack<N> added[Tiling::kRows];
    tiling.load(in, x, group, c);
    if (fused.residual) tiling.load(added, residual, group, c);
    const Pack<N> mean = coefficients.load<N>(kMean, c);
    const Pack<N> gain = coefficients.load<N>(kGain, c);
    const Pack<N> shift = coefficients.load<N>(kShift, c);
    const float floor = fused.relu ? 0 : -INFINITY;
    MINI_UNROLL
    for (int j = 0; j < Tiling::kRows; ++j) {
      const int row = Tiling::row(group, j);
      if (row >= tiling.rows) continue;
      Pack<N> out;
      MINI_LANES
      for (int k = 0; k < N; ++k) {
        const float value = fmaf(in[j][k] - mean[k], gain[k], shift[k]) + added[j][k];
        out[k] = value < floor ? floor : value;
      }
      y.store(out, row, c);
      if (!fused.keeps_mask()) continue;
      unsigned bits = 0;
      MINI_UNROLL
      for (int k = 0; k < N; ++k) bits |= out[k] > 0 ? 1U << k : 0;
      mask(row, pack) = static_cast<uint8_t>(bits);
    }
  }
};

template <int N>
MINI_KERNEL void mask_again(Pack<N>& g, const Pack<N>& x, const Pack<N>& mean, const Pack<N>& gain,
                            const Pack<N>& shift) {
  MINI_LANES
  for (int k = 0; k < N; ++k) {
    const float given = g[k];
    g[k] = fmaf(x[k] - mean[k], gain[k], shift[k]) > 0 ? given : 0;
  }
}

struct GradientSums {
  View32<float, 2> pulls;  // what the batch's mean and variance take from each element's gradient
  View32<float, 1> dgamma, dbeta;
  bool batch_statistics;
};

// With a residual, the masked gradient is also that bottom's gradient, and is written here.
template <class T, int N, bool Residual>
struct SumGradients {
  View32<const T, 2> x, dy, more_dy;
  View32<const uint8_t, 2> mask;
  View32<const float, 2> coefficients;
  View32<T, 2> dresidual;
  GradientSums out;
  Tiling tiling;
  Fused fused;
  bool two_gradients;

  MINI_KERNEL TwoSums<N> operator()(int pack, int group) const {
    const int c = pack * N;
    Pack<N> in[Tiling::kRows];
    Pack<N> g[Tiling::kRows];
    tiling.load(in, x, group, c);
    tiling.load(g, dy, group, c);
    const Pack<N> mean = coefficients.load<N>(kMean, c);
    if constexpr (Residual) {
      complete(g, group, pack);
    } else if (fused.relu) {
      const Pack<N> gain = coefficients.load<N>(kGain, c);
      const Pack<N> shift = coefficients.load<N>(kShift, c);
      MINI_UNROLL
      for (int j = 0; j < Tiling::kRows; ++j) mask_again(g[j], in[j], mean, gain, shift);
    }
    TwoSums<N> sums;
    MINI_UNROLL
    for (int j = 0; j < Tiling::kRows; ++j) {
      if (Tiling::row(group, j) >= tiling.rows) continue;
      if constexpr (Residual) dresidual.store(g[j], Tiling::row(group, j), c);
      MINI_LANES
      for (int k = 0; k < N; ++k) {
        sums.first[k] += g[j][k];
        sums.second[k] += g[j][k] * (in[j][k] - mean[k]);
      }
    }
    return sums;
  }

  MINI_KERNEL void complete(Pack<N> (&g)[Tiling::kRows], int group, int pack) const {
    Pack<N> more[Tiling::kRows];
    if (two_gradients) tiling.load(more, more_dy, group, pack * N);
    unsigned masks[Tiling::kRows] = {~0U, ~0U, ~0U, ~0U};
    if (fused.relu) {
      MINI_UNROLL
      for (int j = 0; j < Tiling::kRows; ++j)
        masks[j] = mask(lesser(Tiling::row(group, j), tiling.rows - 1), pack);
    }
    MINI_UNROLL
    for (int j = 0; j < Tiling::kRows; ++j) {
      const unsigned bits = masks[j];
      MINI_LANES
      for (int k = 0; k < N; ++k) {
        const float sum = g[j][k] + more[j][k];
        g[j][k] = (bits & (1U << k)) != 0 ? sum : 0;
      }
    }
  }

  MINI_KERNEL void finish(int pack, const TwoSums<N>& sums) const {
    const float share = out.batch_statistics ? 1 / static_cast<float>(tiling.rows) : 0;
    const int c = pack * N;
    const Pack<N> inverse = coefficients.load<N>(kInverseDeviation, c);
    const Pack<N> dgamma = sums.second * inverse;
    out.pulls.store(sums.first * share, 0, c);
    out.pulls.store(dgamma * inverse * share, 1, c);
    if (fused.gamma) out.dgamma.store(dgamma, c);
    if (fused.beta) out.dbeta.store(sums.first, c);
  }
};

template <class T, int N>
struct BottomGradient {
  View32<const T, 2> x, dy;
  View32<const float, 2> coefficients, pulls;
  View32<T, 2> dx;
  Tiling tiling;
  bool masks;

  MINI_KERNEL void operator()(int turn, int pack) const {
    const int group = tiling.reversed(turn);
    const int c = pack * N;
    Pack<N> in[Tiling::kRows];
    Pack<N> g[Tiling::kRows];
    tiling.load(in, x, group, c);
    tiling.load(g, dy, group, c);
    const Pack<N> mean = coefficients.load<N>(kMean, c);
    const Pack<N> gain = coefficients.load<N>(kGain, c);
    if (masks) {
      const Pack<N> shift = coefficients.load<N>(kShift, c);
      MINI_UNROLL
      for (int j = 0; j < Tiling::kRows; ++j) mask_again(g[j], in[j], mean, gain, shift);
    }
    const Pack<N> by_mean = pulls.load<N>(0, c);
    const Pack<N> by_variance = pulls.load<N>(1, c);
    MINI_UNROLL
    for (int j = 0; j < Tiling::kRows; ++j) {
      if (Tiling::row(group, j) >= tiling.rows) continue;
      MINI_LANES
      for (int k = 0; k < N; ++k)
        g[j][k] = gain[k] * (g[j][k] - by_mean[k] - (in[j][k] - mean[k]) * by_variance[k]);
      dx.store(g[j], Tiling::row(group, j), c);
    }
  }
};

class BatchNorm : public Layer {
 public:
  explicit BatchNorm(Fused fused = {}) : fused_(fused) {}

  void setup(Setup& s) override {
    const Options o = s.options("batch_norm_param");
    batch_statistics_ =
        o.has("use_global_stats") ? !o.flag("use_global_stats") : s.phase() == Phase::train;
    // An answer must not depend on what else is in its batch.
    const bool overruled = s.phase() == Phase::test && s.node().spec.trained &&
                           std::exchange(batch_statistics_, false);
    if (overruled)
      warn_once(
          {Code::differs_from_caffe,
           "BatchNorm uses its stored statistics for answers, despite use_global_stats: false"});
    if (batch_statistics_) s.mixes_samples();
    memory_ = o.real("moving_average_fraction");
    eps_ = o.real("eps");
    if (eps_ < 0) o.refuse("eps", cat("eps is ", eps_), "use a small positive number");
    averages_ = has_scale_bias(o);
    if (averages_) {
      fused_.gamma = fused_.beta = true;
      eps_ = std::max(eps_, 1e-5F);  // as NVCaffe does, for cuDNN's sake
    }
    const Port x = s.bottom(0).min_rank(1).any_type().channels_last();
    const Port y = s.top(0, x.shape()).any_type().channels_last();
    channels_ = x.rank() > 1 ? x.shape()[1] : 1;
    tiling_ = {static_cast<int>(
        std::min<int64_t>(x.count() / channels_, INT32_MAX - 1024))};  // views refuse more
    for (const auto& [name, size] :
         {std::pair("running_mean", channels_), std::pair("running_var", channels_),
          std::pair("running_count", int64_t{1})}) {
      const Port blob = s.param({size}, Filler{}).named(name).no_gradient();
      if (batch_statistics_) blob.updated_by_forward();
    }
    if (overruled) {
      s.node().params[1].if_all_zeros = {
          .code = Code::weights_mismatch,
          .message = "the weights hold no statistics, so each answer would depend on its batch",
          .help = "train on for a few iterations to gather some, or give the layer phase: TRAIN"};
    }
    if (s.phase() == Phase::train && !batch_statistics_) {
      s.node().params[1].if_trained_at_zero = {
          .code = Code::batchnorm_statistics,
          .message = "the layer trains on stored statistics, and has none",
          .help = "remove use_global_stats, or load weights that hold the statistics",
          .because = cat("with use_global_stats: true and a variance of 0, it multiplies by ",
                         std::round(1 / std::sqrt(eps_)))};
    }
    if (s.phase() == Phase::train && batch_statistics_ && tiling_.rows == 1) {
      s.warn({.code = Code::batchnorm_statistics,
              .message = "the layer has one value for each channel, and so gives only zeros",
              .help = "raise batch_size, which iter_size cannot replace here, or remove the layer",
              .because = cat("its bottom has the shape ", x.shape())});
    }
    rank_ = x.rank();
    if (fused_.gamma) {
      s.param({channels_}, o.has("scale_filler")
                               ? Filler::from(o.child("scale_filler"), {channels_})
                               : Filler::constant(1))
          .named("weight");
    }
    if (fused_.beta) s.param({channels_}, o.child("bias_filler")).named("bias");
    if (fused_.residual) {
      s.bottom(1).any_type().channels_last();
      y.gradient_in_two();
    }
    std::vector<Slot> kept = {x, s.scratch({kCoefficients, channels_})};
    if (fused_.keeps_mask())
      kept.push_back(s.scratch({tiling_.rows, channels_ / width()}).typed(Type::u8));
    s.backward_reads(kept);
  }

  void forward(Run& r) const override {
    const Blobs blobs{r.param(0),
                      r.param(1),
                      r.param(2),
                      r.param(fused_.gamma ? 3 : 0),
                      r.param(fused_.beta ? 4 : 0),
                      eps_,
                      fused_.gamma,
                      fused_.beta};
    const Tensor x = rows(r.bottom(0));
    const Tensor coefficients = r.scratch(0);
    with_width(x.type(), [&]<class T, int N>() {
      if (batch_statistics_) {
        const Blobs sums = averages_ ? with_empty_sums(r, blobs) : blobs;
        r.reduce(channels_ / N, tiling_.groups(),
                 BatchMoments<T, N>{x, sums, coefficients, tiling_, memory_}, Adjacent::outputs);
        if (averages_) r.reduce(1, channels_, BlendMoments{blobs, sums, memory_});
      } else {
        r.for_each({channels_}, StoredMoments{blobs, coefficients, averages_});
      }
      Standardize<T, N> kernel{.x = x,
                               .coefficients = coefficients,
                               .y = rows(r.top(0)),
                               .tiling = tiling_,
                               .fused = fused_};
      if (fused_.residual) kernel.residual = rows(r.bottom(1));
      if (fused_.keeps_mask()) kernel.mask = r.scratch(1);
      r.for_each({tiling_.groups(), channels_ / N}, kernel);
    });
  }

  void backward(Run& r) const override {
    const Tensor x = rows(r.bottom(0));
    const Tensor pulls = r.temporary({2, channels_});
    GradientSums sums{.pulls = pulls, .batch_statistics = batch_statistics_};
    if (fused_.gamma) sums.dgamma = r.param_diff(3);
    if (fused_.beta) sums.dbeta = r.param_diff(4);
    with_width(x.type(), [&]<class T, int N>() {
      fused_.residual ? sum_gradients<T, N, true>(r, sums) : sum_gradients<T, N, false>(r, sums);
      if (!r.bottom_diff(0).wanted()) return;
      const Tensor dy = rows(fused_.residual ? r.bottom_diff(1) : r.top_diff(0));
      r.for_each({tiling_.groups(), channels_ / N},
                 BottomGradient<T, N>{x, dy, r.scratch(0), pulls, rows(r.bottom_diff(0)), tiling_,
                                      fused_.relu && !fused_.residual});
    });
  }

  // NVCaffe before 0.16 wrote scale, bias, mean, variance and a lone number, each with four axes.
  // Only that last blob's size tells the two orders apart.
  void adapt_weights(std::vector<Array>& stored) const override {
    if (stored.size() != 5) return;
    if (stored[4].values.size() == 1 && stored[2].values.size() > 1)
      std::rotate(stored.begin(), stored.begin() + 2, stored.end());
    for (Array& blob : stored) blob.shape = {blob.shape.count()};
  }

  // With stored statistics it becomes a Scale, which the layer before may then absorb.
  void as_caffe_layers(Rewrite& rewrite) const override {
    if (averages_) split_off_scale(rewrite);
    LayerDraft& self = rewrite.layers[0];
    self.options.clear("batch_norm_param.scale_bias");
    const bool gathered = self.weights[2].values[0] != 0;
    if (batch_statistics_ && (self.options.has("phase") || !gathered)) {
      rewrite.warning = "each batch's own statistics are used, so nothing is folded";
      return;
    }
    if (batch_statistics_) {
      rewrite.warning =
          "the stored statistics are used, despite use_global_stats: false, so that an answer does "
          "not depend on its batch";
    }
    if (!gathered)
      rewrite.warning = "the weights hold no statistics, so mean and variance count as 0";
    self = {self.name, "Scale",          self.bottoms,
            self.tops, Options::layer(), gain_and_shift(self.weights)};
    self.options.set("scale_param.bias_term", true);
    // Caffe checks the axis even where it has no effect.
    if (rank_ == 1) self.options.set("scale_param.axis", 0).set("scale_param.num_axes", 0);
  }

  // Only one that takes each batch's statistics is left by now.
  void to_onnx(OnnxWriter& w) const override {
    Integers axes = axes_from(0, rank_);
    std::erase(axes, 1);
    const auto x = w.op("Sub", {w.bottom(0), w.mean(w.bottom(0), axes)});
    const auto variance = w.mean(w.op("Mul", {x, x}), axes);
    w.top(0, w.op("Div", {x, w.op("Sqrt", {w.affine(variance, 1, eps_)})}));
  }

 private:
  void split_off_scale(Rewrite& rewrite) const {
    LayerDraft& self = rewrite.layers[0];
    LayerDraft scale{rewrite.unused_name(self.name + "_scale"), "Scale", self.tops, self.tops};
    scale.options.set("scale_param.bias_term", true);
    scale.weights = {self.weights[3], self.weights[4]};
    self.weights.resize(3);
    self.weights[2].values[0] = 1;
    self.options.set("batch_norm_param.eps", eps_)
        .clear("batch_norm_param.scale_filler")
        .clear("batch_norm_param.bias_filler");
    rewrite.layers.push_back(scale);
  }

  std::vector<Array> gain_and_shift(const std::vector<Array>& stored) const {
    const double factor = stored[2].values[0] == 0 ? 0 : 1.0 / stored[2].values[0];
    std::vector<Array> blobs(2, Array::zeros(rank_ == 1 ? Shape{} : Shape{channels_}));
    for (int64_t c = 0; c < channels_; ++c) {
      const double variance = stored[1].values[c] * factor + eps_;
      if (variance <= 0) {
        throw Error({.code = Code::value_out_of_range,
                     .message = cat("the variance of channel ", c, " is ", variance, " with eps"),
                     .help = "it must be positive: check that the weights belong to this net",
                     .value = variance});
      }
      const float gain = blobs[0].values[c] = static_cast<float>(1 / std::sqrt(variance));
      blobs[1].values[c] = static_cast<float>(-stored[0].values[c] * factor * gain);
    }
    return blobs;
  }

  // Sums that start at zero end as the moments of this batch alone.
  Blobs with_empty_sums(Run& r, Blobs blobs) const {
    const Tensor all = r.temporary({3, channels_});
    r.map(all, Constant{0});
    const auto row = [&](int64_t i) {
      return Tensor(all.data<float>() + i * channels_, {{channels_}}, all.device(), all.reporter());
    };
    blobs.means = row(0);
    blobs.variances = row(1);
    blobs.factor = row(2);
    return blobs;
  }

  template <class T, int N, bool Residual>
  void sum_gradients(Run& r, const GradientSums& sums) const {
    SumGradients<T, N, Residual> kernel{.x = rows(r.bottom(0)),
                                        .dy = rows(r.top_diff(0)),
                                        .coefficients = r.scratch(0),
                                        .out = sums,
                                        .tiling = tiling_,
                                        .fused = fused_,
                                        .two_gradients = r.count(Role::top_diff_addend) > 0};
    if (kernel.two_gradients) kernel.more_dy = rows(r.at({Role::top_diff_addend, 0}));
    if (fused_.keeps_mask()) kernel.mask = r.scratch(1);
    if (Residual) kernel.dresidual = rows(r.bottom_diff(1));
    r.reduce(channels_ / N, tiling_.groups(), kernel, Adjacent::outputs);
  }

  // Eight in either type, since a pack's mask is one byte.
  int width() const { return channels_ % 8 == 0 ? 8 : 1; }

  template <class Body>
  void with_width(Type type, const Body& body) const {
    with_type(type, [&]<class T>() {
      width() == 8 ? body.template operator()<T, 8>() : body.template operator()<T, 1>();
    });
  }

  Tensor rows(const Tensor& tensor) const { return tensor.as_stored({-1, channels_}); }

  Fused fused_;
  bool batch_statistics_ = true;
  bool averages_ = false;
  float memory_ = 0;
  float eps_ = 0;
  int rank_ = 1;
  int64_t channels_ = 1;
  Tiling tiling_{};
};

std::unique_ptr<Layer> fuse(const std::vector<const Node*>& chain) {
  Fused fused;
  const Shape& shape = chain[0]->tops[0].shape;
  const bool scales_itself = has_scale_bias(chain[0]->spec.options.child("batch_norm_param"));
  if (chain[1]->spec.type == (scales_itself ? "Scale" : "Eltwise")) return nullptr;
  for (const Node* node : chain) {
    const Options& layer = node->spec.options;
    if (node->spec.type == "Scale") {
      const Options o = layer.child("scale_param");
      if (node->bottoms.size() != 1 || shape.rank() < 2 || o.integer("axis") != 1 ||
          o.integer("num_axes") != 1)
        return nullptr;
      fused.gamma = true;
      fused.beta = o.flag("bias_term");
    } else if (node->spec.type == "Eltwise") {
      const Options o = layer.child("eltwise_param");
      const bool weighted = o.has("coeff") && o.reals("coeff") != std::vector<float>{1, 1};
      if (node->bottoms.size() != 2 || o.text("operation") != "SUM" || weighted) return nullptr;
      fused.residual = true;
    } else if (node->spec.type == "ReLU") {
      if (!is_plain_relu(*node)) return nullptr;
      fused.relu = true;
    }
  }
  return std::make_unique<BatchNorm>(fused);
}

MINI_REGISTER_LAYER("BatchNorm", BatchNorm)
    .doc(
        "`y = (x - mean) / sqrt(variance + eps)` for each channel. It learns no gain or shift, "
        "so a Scale layer usually follows; with `scale_bias` it has both itself. Training takes"
        " each batch's moments and testing the stored ones, unless `use_global_stats` says "
        "otherwise. Those are `running_mean` and `running_var` divided by `running_count`, or "
        "undivided under `scale_bias`. They change only when an iteration commits.")
    .example("", {{3, 8, 7, 7}})
    .example("", {{9, 3}})
    .example("batch_norm_param { use_global_stats: true }", {{2, 3, 4}})
    .example("batch_norm_param { scale_bias: true }", {{3, 8, 4, 3}})
    .example("batch_norm_param { scale_bias: true use_global_stats: true }", {{2, 3, 4}});
MINI_REGISTER_FUSION({"BatchNorm", "Scale", "Eltwise", "ReLU"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "Scale", "Eltwise"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "Scale", "ReLU"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "Scale"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "Eltwise", "ReLU"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "Eltwise"}, fuse);
MINI_REGISTER_FUSION({"BatchNorm", "ReLU"}, fuse);

}  // namespace
}  // namespace mini
