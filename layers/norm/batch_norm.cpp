// BatchNorm.
//
// NVCaffe's form, `scale_bias`, has the Scale's two blobs itself, and keeps running averages where
// Caffe keeps sums. Its third blob divides nothing; here it says whether a batch has been seen.
#include "core/base/log.h"
#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

// A filler for either blob implies it.
bool has_scale_bias(const Options& o) {
  return o.flag("scale_bias") || o.has("scale_filler") || o.has("bias_filler");
}

class BatchNorm : public Layer {
 public:
  void setup(Setup& s) override {
    const Options o = s.options("batch_norm_param");
    batch_statistics_ =
        o.has("use_global_stats") ? !o.flag("use_global_stats") : s.phase() == Phase::train;
    const bool frozen = s.node().spec.frozen;
    batch_statistics_ &= !frozen;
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
    if (averages_) eps_ = std::max(eps_, 1e-5F);  // as NVCaffe does, for cuDNN's sake
    const Port x = s.bottom(0).min_rank(1).any_type().channels_last();
    const Port y = s.top(0, x.shape()).any_type().channels_last();
    if (x.rank() == 1) {
      x.seen_as({x.count(), 1});
      y.seen_as({x.count(), 1});
    }
    channels_ = x.rank() > 1 ? x.shape()[1] : 1;
    for (const auto& [name, size] :
         {std::pair("running_mean", channels_), std::pair("running_var", channels_),
          std::pair("running_count", int64_t{1})}) {
      const Port blob = s.param({size}, Filler{}).named(name).no_gradient();
      if (batch_statistics_) blob.updated_by_forward();
    }
    s.node().params[2].if_absent = 1;  // others store the moments themselves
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
          .help = cat(frozen ? "leave it out of --freeze" : "remove use_global_stats",
                      ", or load weights that hold the statistics"),
          .because =
              cat("with ", frozen ? "--freeze" : "use_global_stats: true",
                  " and a variance of 0, it multiplies by ", std::round(1 / std::sqrt(eps_)))};
    }
    if (s.phase() == Phase::train && batch_statistics_ && x.count() == channels_) {
      s.warn({.code = Code::batchnorm_statistics,
              .message = "the layer has one value for each channel, and so gives only zeros",
              .help = "raise batch_size, which iter_size cannot replace here, or remove the layer",
              .because = cat("its bottom has the shape ", x.shape())});
    }
    rank_ = x.rank();
    if (averages_) {
      s.param({channels_}, o.has("scale_filler")
                               ? Filler::from(o.child("scale_filler"), {channels_})
                               : Filler::constant(1))
          .named("weight");
      s.param({channels_}, o.child("bias_filler")).named("bias");
    }
    s.backward_reads({x, s.scratch({channels_}), s.scratch({channels_})});
    s.formulas();
  }

  // Scratch keeps the mean, and the inverse of the deviation.
  void forward(Run& r) const override {
    const Term x = input(r);
    const Moments moments = batch_statistics_ ? moments_of(x, {1, 1, channels_}, r.bottom(0).type())
                                              : stored_moments(r);
    if (batch_statistics_) gather(r, moments);
    const Term inverse = 1 / sqrt(moments.variance + eps_);
    r.write(r.scratch(0), moments.mean);
    r.write(r.scratch(1), inverse);
    const Term y = (x - moments.mean) * inverse;
    r.write(r.top(0), averages_ ? y * r.param(3) + r.param(4) : y);
  }

  void backward(Run& r) const override {
    const Term inverse = r.scratch(1);
    const Term y = (input(r) - r.scratch(0)) * inverse;
    Term dy = r.top_diff(0);
    if (averages_) {
      r.write(r.param_diff(3), (dy * y).sum(inverse.dims()));
      r.write(r.param_diff(4), dy.sum(inverse.dims()));
      dy = dy * r.param(3);
    }
    if (!batch_statistics_) return r.write(r.bottom_diff(0), dy * inverse);
    const Term by_variance = y * (dy * y).mean(inverse.dims());
    r.write(r.bottom_diff(0), (dy - (by_variance + dy.mean(inverse.dims()))) * inverse);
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

  // As it would be stored, so that every pass sees the numbers that the moments are of.
  static Term input(const Run& r) { return Term(r.bottom(0)).rounded(r.bottom(0).type()); }

  Moments stored_moments(const Run& r) const {
    const Term count = r.param(2);
    const Term share = averages_ ? 1 : choose(abs(count) <= 0, 0, 1 / count);
    return {share * r.param(0), share * r.param(1)};
  }

  // The count comes last, since the other two are made from its old value.
  void gather(Run& r, const Moments& batch) const {
    const auto m = static_cast<float>(r.bottom(0).count()) / static_cast<float>(channels_);
    const Term count = r.param(2);
    const Term kept = averages_ ? choose(abs(count) <= 0, 0, memory_) : memory_;
    const Term added = averages_ ? 1 - kept : 1;
    r.write(r.param(0), kept * r.param(0) + added * batch.mean);
    r.write(r.param(1), kept * r.param(1) + added * (batch.variance * (m > 1 ? m / (m - 1) : 1)));
    r.write(r.param(2), averages_ ? 1 : memory_ * count + 1);
  }

  bool batch_statistics_ = true;
  bool averages_ = false;
  float memory_ = 0;
  float eps_ = 0;
  int rank_ = 1;
  int64_t channels_ = 1;
};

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

MINI_REGISTER_IMPORT({"BatchNormalization"}, [](OnnxReader& r) {
  r.expect("training_mode", 0);
  r.expect("spatial", 1);
  require(r.outputs() == 1, "it takes each batch's statistics");
  const auto eps = static_cast<float>(r.real("epsilon", 1e-5));
  const std::string options =
      cat("batch_norm_param { moving_average_fraction: ", real_text(r.real("momentum", 0.9)),
          " eps: ", real_text(eps));
  const Given one = Given::constant({1}, {1});
  if (eps >= 1e-5F)
    return r.net.add("BatchNorm", {r.in()}, options + " scale_bias: true }",
                     {r.in(3), r.in(4), one, r.in(1), r.in(2)});
  return r.net.add("Scale",
                   {r.net.add("BatchNorm", {r.in()}, options + " }", {r.in(3), r.in(4), one})},
                   "scale_param { bias_term: true }", {r.in(1), r.in(2)});
});

}  // namespace
}  // namespace mini
