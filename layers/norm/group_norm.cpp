// GroupNorm, from Wu and He, 2018.
#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

class GroupNorm : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("group_norm_param");
    const Port x = s.bottom(0).min_rank(2).any_type().channels_last();
    eps_ = o.real("eps");
    if (!(eps_ > 0)) o.refuse("eps", cat("eps is ", eps_), "use a small positive number");
    const int64_t groups = o.extent("groups");
    const int64_t channels = x.dim(1);
    if (channels % groups != 0)
      o.refuse("groups", cat("groups is ", groups, ", with ", channels, " channels"),
               "groups must divide the channels");
    by_channel_ = {x.dim(0), 1, channels};
    in_groups_ = {x.dim(0) * groups, 1, channels / groups};
    s.top(0, x.shape()).any_type().channels_last();
    s.param({channels}, Filler::constant(1)).named("weight");
    s.param({channels}, Filler::constant(0)).named("bias");
    s.backward_reads({x, s.scratch({x.dim(0), channels}), s.scratch({x.dim(0), channels})});
    s.formulas();
  }

  // Of a value for each channel: its group's mean, for each channel again.
  Term over_groups(Term each) const {
    const Term means = each.as(in_groups_).mean({in_groups_[0], 1, 1});
    return Formula::current().spread(means, in_groups_).as(by_channel_);
  }

  // Scratch keeps the mean, and the inverse of the deviation.
  void forward(Run& r) const override {
    const Moments own = moments_of(input(r), by_channel_, r.bottom(0).type());
    const Term mean = over_groups(own.mean);
    const Term inverse =
        1 / sqrt(over_groups(own.variance + (own.mean - mean) * (own.mean - mean)) + eps_);
    r.write(r.scratch(0), mean);
    r.write(r.scratch(1), inverse);
    r.write(r.top(0), (input(r) - mean) * inverse * r.param(0) + r.param(1));
  }

  void backward(Run& r) const override {
    const Term inverse = r.scratch(1);
    const Term y = (input(r) - r.scratch(0)) * inverse;
    const Term dy = r.top_diff(0);
    const Term gain = r.param(0);
    const Term of_gain = (dy * y).sum(by_channel_);
    const Term of_bias = dy.sum(by_channel_);
    const Term share = gain * (1 / static_cast<float>(y.dims()[1]));
    r.write(r.param_diff(0), of_gain.sum(gain.dims()));
    r.write(r.param_diff(1), of_bias.sum(gain.dims()));
    r.write(
        r.bottom_diff(0),
        (dy * gain - y * over_groups(of_gain * share) - over_groups(of_bias * share)) * inverse);
  }

  static Term input(const Run& r) { return Term(r.bottom(0)).rounded(r.bottom(0).type()); }

  // Opset 13 has only the case of one channel in each group.
  void to_onnx(OnnxWriter& w) const override {
    const int64_t groups = in_groups_[0] / by_channel_[0];
    const auto filled = [&](float value) {
      return w.graph.constant(Array{{groups}, std::vector(groups, value)});
    };
    const auto y =
        w.op("InstanceNormalization",
             {w.reshape(w.bottom(0), {0, groups, -1}), filled(1), filled(0)}, {{"epsilon", eps_}});
    const auto back = w.op("Reshape", {y, w.op("Shape", w.bottoms())});
    w.top(0, w.op("Add", {w.op("Mul", {back, w.channel_param(0)}), w.channel_param(1)}));
  }

  Dims by_channel_{}, in_groups_{};
  float eps_ = 0;
};

MINI_REGISTER_LAYER("GroupNorm", GroupNorm)
    .options("group_norm_param", {{"groups", 32}, {"eps", 1e-5}})
    .doc(
        "`y = weight * (x - mean) / sqrt(variance + eps) + bias`. The moments are those of one "
        "sample's group of channels, and each channel has its own weight and bias. With a group "
        "for "
        "each channel it is InstanceNorm.")
    .example("group_norm_param { groups: 2 }", {{2, 16, 3, 2}})
    .example("group_norm_param { groups: 3 eps: 0.1 }", {{2, 3, 5}});

Given as_group_norm(OnnxReader& r, const Given& x, int64_t groups, double eps,
                    const Givens& weights) {
  return r.net.add("GroupNorm", {x},
                   cat("group_norm_param { groups: ", groups, " eps: ", real_text(eps), " }"),
                   weights);
}

MINI_REGISTER_IMPORT({"InstanceNormalization", "GroupNormalization"}, [](OnnxReader& r) {
  r.expect("stash_type", kFloat);
  return as_group_norm(r, r.in(), r.integer("num_groups", r.in().dim(1)), r.real("epsilon", 1e-5),
                       {r.in(1), r.in(2)});
});

MINI_REGISTER_IMPORT(
    {"Add(Mul(back=Reshape(norm=InstanceNormalization(grouped=Reshape(x, a), $one, $zero), z), "
     "$w), $b)"},
    [](OnnxReader& r) {
      const Given& x = r["x"];
      const Shape lined_up = Shape{1, x.dim(1)} + ones(x.rank() - 2);
      const int64_t groups = r["grouped"].dim(1);
      bool plain = r["back"].shape == x.shape && r["grouped"].dim(0) == x.dim(0) &&
                   r["one"].count() == groups && r["zero"].count() == groups;
      for (int64_t g = 0; g < groups && plain; ++g) plain = r["one"][g] == 1 && r["zero"][g] == 0;
      for (const char* name : {"w", "b"})
        plain &= broadcast(r[name].shape, ones(x.rank())) == lined_up;
      require(plain, "it is no GroupNorm");
      for (const char* name : {"back", "grouped"}) r.of(name).integer("allowzero", 0);
      return as_group_norm(r, x, groups, r.of("norm").real("epsilon", 1e-5), {r["w"], r["b"]});
    });

}  // namespace
}  // namespace mini
