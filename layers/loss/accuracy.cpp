// Accuracy: the share of labels whose score is among the top k, and optionally that for each class.
#include "layers/loss/classes.h"

namespace mini {
namespace {

// Counts the classes that beat the label's. As in Caffe 1.0, a tie goes to the higher class.
struct CountRivals {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View<float, 1> hits;
  ClassAxis axis;
  FiniteScores finite;
  float top_k;

  MINI_KERNEL float operator()(int64_t position, int64_t group) const {
    const int labelled = axis.class_of(labels(position));
    const float own = x(axis.offset(position, labelled));
    float rivals = 0;
    const auto compare = [&](int c, float score) {
      rivals += (score > own) | ((score == own) & (c > labelled)) ? 1 : 0;
    };
    finite.each_class(axis, position, group, compare, x);
    return rivals;
  }
  MINI_KERNEL void finish(int64_t position, float rivals) const {
    hits(position) = rivals < top_k ? 1 : 0;
  }
};

struct ShareOfHits {
  View<const float, 1> hits, labels;
  View<float, 1> share;
  IgnoredLabel ignored;
  bool by_class;

  MINI_KERNEL Tally operator()(int64_t c, int64_t position) const {
    const float label = labels.load_if<1>(by_class || ignored.given, position)[0];
    return ignored(label) || (by_class && label != static_cast<float>(c))
               ? Tally{}
               : Tally{hits(position), 1};
  }
  MINI_KERNEL void finish(int64_t c, const Tally& tally) const {
    share(c) = tally.count > 0 ? static_cast<float>(tally.sum / tally.count) : 0;
  }
};

// For the metrics of a test: see Plan::verdicts.
struct Judge {
  View<const Real, 1> x;
  View<const float, 1> labels;
  View<float, 2> verdicts;
  ClassAxis axis;
  IgnoredLabel ignored;

  MINI_KERNEL Candidate operator()(int64_t position, int64_t group) const {
    Candidate best;
    const auto compare = [&](int c, float score) {
      if (score >= best.value) best = {score, static_cast<float>(c)};
    };
    axis.each_class(position, group, compare, x);
    return best;
  }
  MINI_KERNEL void finish(int64_t position, const Candidate& best) const {
    const float label = labels(position);
    verdicts(position, 0) = ignored(label) ? -1 : label;
    verdicts(position, 1) = best.index;
    verdicts(position, 2) = best.value - x(axis.offset(position, axis.class_of(label)));
  }
};

void judge(Run& r) {
  const auto& labels = r.context().constants<Domain>();
  const ClassAxis axis = ClassAxis(r.bottom(0).shape(), 1).stored_in(r.bottom(0));
  axis.reduce(
      r,
      Judge{
          flat(r.bottom(0)), flat(r.bottom(1)), r.top(0), axis, {labels.ignores, labels.ignored}});
}
MINI_REGISTER_OP("judge", judge);

class Accuracy : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("accuracy_param");
    const Port x = s.bottom(0).no_gradient();
    const int axis = x.axis(o, "axis");
    axis_ = declare_scores(x, axis);
    declare_labels(s, x, axis, "accuracy_param");
    ignored_ = ignored_label(o);
    top_k_ = o.extent("top_k");
    if (top_k_ > axis_.classes)
      o.refuse("top_k",
               cat("top_k is ", top_k_, ", and there are only ", axis_.classes, " classes"),
               "lower it");
    s.top(0, {});
    if (s.top_count() > 1) s.top(1, {axis_.classes});
  }

  void forward(Run& r) const override {
    const Tensor hits = r.temporary({axis_.positions()});
    const ClassAxis axis = axis_.stored_in(r.bottom(0));
    axis.reduce(r, CountRivals{flat(r.bottom(0)), r.bottom(1), hits, axis, FiniteScores::of(r),
                               static_cast<float>(top_k_)});
    for (int i = 0; i < r.count(Role::top); ++i) {
      r.reduce(r.top(i).count(), axis_.positions(),
               ShareOfHits{hits, r.bottom(1), r.top(i), ignored_, i == 1});
    }
  }

  ClassAxis axis_;
  IgnoredLabel ignored_;
  int64_t top_k_ = 1;
};
MINI_REGISTER_LAYER("Accuracy", Accuracy)
    .traits({.training_only = true, .scores_classes = true})
    .doc(
        "The share of positions whose label is among the `top_k` highest scores along `axis`. "
        "Bottom 0 holds the scores and bottom 1 the labels. A second top gets that share for "
        "each class. The scores must be finite.")
    .example("accuracy_param { top_k: 2 ignore_label: 9 }", {{6, 4, 2}, {6, 2}}, 2);

}  // namespace
}  // namespace mini
