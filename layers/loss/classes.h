// What the layers that take class scores and labels share.
#pragma once

#include "layers/mini.h"

namespace mini {

// Scores seen as [outer, classes, inner]; a position is one outer and one inner index.
struct ClassAxis {
  int64_t outer = 1;
  int64_t classes = 1;
  int64_t inner = 1;

  ClassAxis() = default;
  ClassAxis(const Shape& shape, int axis)
      : outer(shape.count(0, axis)), classes(shape[axis]), inner(shape.count(axis + 1)) {}

  Shape shape() const { return {outer, classes, inner}; }
  int64_t positions() const { return outer * inner; }
  Adjacent adjacent() const { return inner == 1 ? Adjacent::terms : Adjacent::outputs; }
};

template <class View3, class Class>
MINI_KERNEL auto at_position(const View3& scores, int64_t position, Class label) {
  const int64_t inner = scores.dim(2);
  return inner == 1 ? scores(position, label, 0)
                    : scores(position / inner, label, position % inner);
}

struct IgnoredLabel {
  bool given = false;
  float label = 0;

  MINI_KERNEL bool operator()(float x) const { return given && x == label; }
};

inline IgnoredLabel ignored_label(const Options& o) {
  return {o.has("ignore_label"), static_cast<float>(o.integer("ignore_label"))};
}

// Declares bottom 1 as one label for each position of the scores.
inline Port declare_labels(Setup& s, const Port& scores, int axis, std::string_view block) {
  const Port labels = s.bottom(1);
  const Shape expected = scores.shape().slice(0, axis) + scores.shape().slice(axis + 1);
  if (labels.count() != expected.count()) {
    labels.mismatch(cat("the labels have the shape ", labels.shape(), ", and the scores ",
                        scores.shape(), " need one for each of ", expected),
                    "give one class number for each position, not a one-hot vector; masks must "
                    "have the size of the scores",
                    expected);
  }
  return labels.labels_below(scores.dim(axis), s.options(block), block);
}

// A sum of losses, and the number of labels behind it. Doubles count exactly beyond 2^24.
struct Tally {
  double sum = 0;
  double count = 0;

  MINI_KERNEL friend Tally operator+(const Tally& a, const Tally& b) {
    return {a.sum + b.sum, a.count + b.count};
  }
};

// For LayerTraits::deploy_options: a Softmax along the axis that a loss's block names.
inline void softmax_along(const Options& block, Options& softmax) {
  if (block.integer("axis") != 1) softmax.set("softmax_param.axis", block.integer("axis"));
}

// loss_param.normalization: what a sum of losses is divided by.
struct Normalizer {
  float fixed = 0;  // 0 to divide by the labels that are not ignored

  static Normalizer from(const Options& o, int64_t batch, int64_t labels,
                         const char* default_mode) {
    std::string mode = o.has("normalization") ? o.text("normalization") : default_mode;
    if (!o.has("normalization") && o.has("normalize"))
      mode = o.flag("normalize") ? "VALID" : "BATCH_SIZE";
    return {static_cast<float>(mode == "VALID"        ? 0
                               : mode == "FULL"       ? labels
                               : mode == "BATCH_SIZE" ? batch
                                                      : 1)};
  }

  MINI_KERNEL float operator()(const Tally& tally) const {
    return fixed > 0 ? fixed : greater(static_cast<float>(tally.count), 1.0F);
  }
};

}  // namespace mini
