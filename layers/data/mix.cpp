// Mix: mixup and CutMix. Each sample is blended with the one at the other end of its batch.
#include "layers/loss/classes.h"

namespace mini {
namespace {

// A sample keeps `own` of itself outside the box, and nothing inside.
struct Blend {
  float own;
  float overall;  // its share of the whole result
  float top, left, bottom, right;

  MINI_KERNEL static Blend of(const View<const float, 2>& blends, int64_t n) {
    const Pack<8> stored = blends.load<8>(n, 0);
    return {stored[0], stored[1], stored[2], stored[3], stored[4], stored[5]};
  }
  MINI_KERNEL float at(int64_t y, int64_t x) const {
    const auto v = static_cast<float>(y);
    const auto h = static_cast<float>(x);
    return v >= top && v < bottom && h >= left && h < right ? 0 : own;
  }
};

// Not a plain sum, since a share of 0 must not bring the other's NaN along.
MINI_KERNEL float blended(float own, float other, float share) {
  return share == 0 ? other : share == 1 ? own : share * own + (1 - share) * other;
}

struct DrawBlends {
  View<float, 2> blends;
  BatchRandom random;
  float mixup, cutmix, probability;
  float height, width;

  // Of two powers of uniform numbers whose sum is at most 1, the first's share has a beta
  // distribution. Logarithms keep a small alpha from underflowing.
  MINI_KERNEL static float beta(Random draws, float alpha) {
    for (int i = 0; i < 4096; i += 2) {
      const float a = logf(1 - draws.uniform(i)) / alpha;
      const float b = logf(1 - draws.uniform(i + 1)) / alpha;
      if (expf(a) + expf(b) <= 1) return 1 / (1 + expf(b - a));
    }
    return 0.5F;
  }

  MINI_KERNEL void operator()(int64_t n) const {
    const Random draws = random.stream().fork(n);
    Blend blend{1, 1};
    const bool cuts = mixup == 0 || (cutmix > 0 && draws.uniform(0) < 0.5F);
    if (draws.uniform(1) < probability) {
      const float share = beta(draws.fork(0), cuts ? cutmix : mixup);
      const float reach = cuts ? sqrtf(1 - share) / 2 : 0;
      const auto edge = [&](int draw, float way, float size) {
        return rintf(size * lesser(greater(draws.uniform(draw) + way * reach, 0.0F), 1.0F));
      };
      blend = {cuts ? 1 : share, 0, edge(2, -1, height), edge(3, -1, width), edge(2, 1, height),
               edge(3, 1, width)};
      blend.overall = blend.own * (1 - (blend.bottom - blend.top) * (blend.right - blend.left) /
                                           (height * width));
    }
    blends.store(
        Pack<8>{{blend.own, blend.overall, blend.top, blend.left, blend.bottom, blend.right}}, n,
        0);
  }
};

// Its views have the sample, y, x and the channel.
struct MixImages {
  View<const Real, 4> x;
  View<const float, 2> blends;
  View<Real, 4> y;

  MINI_KERNEL void operator()(int64_t n, int64_t v, int64_t h) const {
    const float share = Blend::of(blends, n).at(v, h);
    for (int64_t c = 0; c < x.dim(3); ++c)
      y(n, v, h, c) = blended(x(n, v, h, c), x(x.dim(0) - 1 - n, v, h, c), share);
  }
};

struct MixLabels {
  View<const float, 4> labels;
  View<const float, 2> blends;
  View<float, 4> mixed;
  IgnoredLabel ignored;
  bool are_classes;
  bool are_masks;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t y, int64_t x) const {
    const auto target = [&](int64_t sample) {
      const float label = labels(sample, are_classes ? 0 : c, y, x);
      return !are_classes ? label : label == static_cast<float>(c) && !ignored(label) ? 1.0F : 0.0F;
    };
    const Blend blend = Blend::of(blends, n);
    mixed(n, c, y, x) = blended(target(n), target(labels.dim(0) - 1 - n),
                                are_masks ? blend.at(y, x) : blend.overall);
  }
};

class Mix : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("mix_param");
    if (s.phase() == Phase::test) {
      s.node().spec.options.refuse(
          "", "the layer would blend the images of a test",
          "add include { phase: TRAIN }, and give its tops the names of its bottoms");
    }
    const auto number = [&](const char* field, float most) {
      const float value = o.real(field);
      if (value < 0 || value > most)
        o.refuse(field, cat(field, " is ", value), cat("set it between 0 and ", most));
      return value;
    };
    mixup_ = number("mixup", 4);
    cutmix_ = number("cutmix", 4);
    probability_ = number("probability", 1);
    if (mixup_ + cutmix_ == 0)
      o.refuse("", "neither mixup nor cutmix is set", "set mixup: 0.2, cutmix: 1, or both");

    const Port x = s.bottom(0).rank(4).no_gradient().any_type().channels_last();
    s.top(0, x.shape()).no_gradient().any_type().channels_last();
    declare_labels_and_targets(s, o, x);
    s.mixes_samples();
  }

  void declare_labels_and_targets(Setup& s, const Options& o, const Port& x) {
    const Port labels = s.bottom(1).min_rank(1).no_gradient();
    const Shape pixels = x.shape().slice(2);
    are_masks_ = labels.rank() > 2 && labels.shape().slice(labels.rank() - 2) == pixels &&
                 pixels.count() > 1;
    const Shape inner = are_masks_ ? pixels : Shape{1, 1};
    const int64_t each = labels.shape().count(1) / inner.count();
    are_classes_ = o.has("num_classes");
    if (labels.dim(0) != x.dim(0) || (are_classes_ && each != 1)) {
      labels.mismatch(
          cat("the labels have the shape ", labels.shape(), ", and the images ", x.shape()),
          "give each image one label, or a mask of its size");
    }
    labels.seen_as(Shape{x.dim(0), each} + inner);
    if (!are_classes_) {
      s.top(1, labels.shape()).no_gradient().seen_as(Shape{x.dim(0), each} + inner);
      return;
    }
    const Extent classes = o.extent("num_classes");
    labels.labels_below(classes, o, "mix_param");
    ignored_ = ignored_label(o);
    const Shape rows = {x.dim(0), classes};
    s.top(1, are_masks_ ? rows + pixels : rows).no_gradient().seen_as(rows + inner);
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    const Tensor blends = r.temporary({x.dim(0), 8});
    r.for_each({x.dim(0)}, DrawBlends{blends, r.random(), mixup_, cutmix_, probability_,
                                      static_cast<float>(x.dim(2)), static_cast<float>(x.dim(3))});
    const Shape stored = {x.dim(0), x.dim(2), x.dim(3), x.dim(1)};
    r.for_each(stored.slice(0, 3),
               MixImages{x.as_stored(stored), blends, r.top(0).as_stored(stored)});
    r.for_each(r.top(1).shape(),
               MixLabels{r.bottom(1), blends, r.top(1), ignored_, are_classes_, are_masks_});
  }

  float mixup_ = 0, cutmix_ = 0, probability_ = 1;
  IgnoredLabel ignored_;
  bool are_classes_ = false;
  bool are_masks_ = false;
};
MINI_REGISTER_LAYER("Mix", Mix)
    .options("mix_param", {{"mixup", 0.0},
                           {"cutmix", 0.0},
                           {"probability", 1.0},
                           {"num_classes", 0},
                           {"ignore_label", 0}})
    .traits({.blends_samples = true})
    .doc(
        "[Blends](data.md#mixup-and-cutmix) each image of bottom 0 with another of its batch, and "
        "their labels in bottom 1 alike. With `num_classes` the labels are class numbers, and top "
        "1 "
        "has a probability for each class. It is for training alone.")
    .example("mix_param { mixup: 0.4 cutmix: 1 num_classes: 4 }", {{6, 3, 4, 5}, {6}}, 2)
    .example("mix_param { cutmix: 1 probability: 0.8 num_classes: 3 ignore_label: 255 }",
             {{3, 1, 6, 5}, {3, 1, 6, 5}}, 2)
    .example("mix_param { mixup: 1 }", {{4, 2, 2, 2}, {4, 3}}, 2);

}  // namespace
}  // namespace mini
