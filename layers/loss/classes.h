// What the layers that take class scores and labels share.
#pragma once

#include "layers/built_in.h"

namespace mini {

// Scores seen as [outer, classes, inner]; a position is one outer and one inner index. Kernels take
// the scores flat(), and find their way with the axis that is stored_in() them.
struct ClassAxis {
  static constexpr int kPack = AnyReals::kWidth;
  static constexpr int kInAGroup = 32;  // about so many classes
#ifdef __CUDA_ARCH__
  static constexpr int kPacksAtOnce = kInAGroup / kPack;
#else
  static constexpr int kPacksAtOnce = 1;
#endif

  int64_t outer = 1;
  int64_t classes = 1;
  int64_t inner = 1;
  int64_t groups = 1;  // a thread takes one group of a position's classes

  ClassAxis() = default;
  ClassAxis(const Shape& shape, int axis)
      : outer(shape.count(0, axis)),
        classes(shape[axis]),
        inner(shape.count(axis + 1)),
        groups(ceil_div(classes, kInAGroup)) {}

  Shape shape() const { return {outer, classes, inner}; }
  MINI_KERNEL int64_t positions() const { return outer * inner; }
  MINI_KERNEL int64_t count() const { return positions() * classes; }

  // A kernel over all the scores takes a run of them. A longer run pays better for finding its
  // positions, as long as it lies in two rows at most.
  MINI_KERNEL bool has_long_rows() const { return inner == 1 && classes / 2 >= kPack; }
  Shape runs() const { return {ceil_div(count(), has_long_rows() ? 2 * kPack : kPack)}; }
  template <class Body>
  MINI_KERNEL void cover(const Body& body, int64_t run) const {
    has_long_rows() ? AnyReals::cover<2 * kPack>(body, run, count())
                    : AnyReals::cover(body, run, count());
  }

  // Channels-last scores are a row for each position.
  ClassAxis stored_in(const Tensor& scores) const {
    return scores.format().lies_as(Layout::plain) ? *this : ClassAxis({positions(), classes}, 1);
  }

  MINI_KERNEL int64_t offset(int64_t position, int64_t c) const {
    if (inner == 1) return position * classes + c;
    return position + (quotient(position, inner) * (classes - 1) + c) * inner;
  }

  // A label that is no class has been reported by its contract.
  MINI_KERNEL int class_of(float label) const {
    return label >= 0 && label < static_cast<float>(classes) ? static_cast<int>(label) : 0;
  }

  // The kernel's outputs are the positions, and its terms are the groups.
  template <class Kernel>
  void reduce(Run& r, const Kernel& kernel) const {
    r.reduce(positions(), groups, kernel, inner == 1 ? Adjacent::terms : Adjacent::outputs);
  }

  // Calls visit(c, the element of each view...) for each class of a group, from low to high.
  template <class Visit, class... Views>
  MINI_KERNEL void each_class(int64_t position, int64_t group, const Visit& visit,
                              const Views&... views) const {
    const auto each_lane = [&](int first, unsigned lanes, const auto&... packs) {
      MINI_UNROLL
      for (int k = 0; k < kPack; ++k) {
        if ((lanes >> k & 1) != 0) visit(first + k, packs[k]...);
      }
    };
    each_pack(position, group, visit, each_lane, views...);
  }

  // A row is read in the aligned packs that overlap it. visit_pack(the class of lane 0, a bit for
  // each lane in the row, the pack of each view...) takes those. visit() takes classes that lie
  // apart, rows too long to count with an int, and those whose last pack would pass the end.
  template <class Visit, class VisitPack, class First, class... Views>
  MINI_KERNEL void each_pack(int64_t position, int64_t group, const Visit& visit,
                             const VisitPack& visit_pack, const First& x,
                             const Views&... views) const {
    const int64_t start = offset(position, 0);
    if (inner > 1 || classes > INT32_MAX / 4 || round_up(start + classes, kPack) > count()) {
      for (int64_t c = group; c < classes; c += groups)
        visit(static_cast<int>(c), x(start + c * inner), views(start + c * inner)...);
      return;
    }
    const auto all = static_cast<int>(classes);
    const auto apart = static_cast<int>(groups * kPack);
    detail::knowing(x.type(), [&] {
      for (auto c = static_cast<int>(group * kPack - (start & (kPack - 1))); c < all;) {
        MINI_UNROLL
        for (int j = 0; j < kPacksAtOnce; ++j, c += apart) {
          const unsigned lanes =
              ~(~0U << greater(lesser(all - c, int{kPack}), 0)) & ~0U << greater(-c, 0);
          visit_pack(c, lanes, x.template load_if<kPack>(c < all, start + c),
                     views.template load_if<kPack>(c < all, start + c)...);
        }
      }
    });
  }

  // Calls visit(k, c, about(position)) for each of N neighbours in memory.
  template <int N, class About, class Visit>
  MINI_KERNEL void walk(int64_t first, const About& about, const Visit& visit) const {
    const int64_t line = inner == 1 ? first : quotient(first, inner);
    int64_t n = quotient(line, classes);
    int64_t c = line - n * classes;
    int64_t i = first - line * inner;
    auto known = about(n * inner + i);
    if (inner == 1 && classes >= N) {  // they lie in two rows at most
      const auto left = static_cast<int>(lesser<int64_t>(classes - c, N));
      const auto next = left < N ? about(n + 1) : known;
      MINI_UNROLL
      for (int k = 0; k < N; ++k)
        visit(k, k < left ? static_cast<int>(c + k) : k - left, k < left ? known : next);
      return;
    }
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      if (k > 0 && (c == 0 || inner > 1)) known = about(n * inner + i);
      visit(k, static_cast<int>(c), known);
      if (++i < inner) continue;
      i = 0;
      if (++c < classes) continue;
      c = 0;
      ++n;
    }
  }
};

inline Tensor flat(const Tensor& tensor) { return tensor.as_stored({-1}); }

// A classifier's scores stay f32 while they are few, since its product writes that at no cost.
inline Port narrow_if_many(const Port& scores) {
  constexpr int64_t kFew = 1 << 22;
  const bool has_pixels = scores.rank() > 2 && scores.shape().count(2) > 1;
  return has_pixels || scores.count() > kFew ? scores.any_type() : scores;
}

inline ClassAxis declare_scores(const Port& scores, int axis) {
  const ClassAxis seen(scores.shape(), axis);
  narrow_if_many(scores).any_layout().seen_as(seen.shape());
  return seen;
}

// A layer that ranks the scores of bottom 0 would hide a NaN. Its own pass enforces what
// Port::finite() declares, since a validator would read all the scores once more.
struct FiniteScores {
  CaffeOrder order;
  PassState* state;
  int step;

  static FiniteScores of(const Run& r) {
    return {CaffeOrder(r.bottom(0).format()), r.context().state, r.context().step_number};
  }

  template <class Visit>
  MINI_KERNEL void each_class(const ClassAxis& axis, int64_t position, int64_t group,
                              const Visit& visit, const View<const Real, 1>& x) const {
    float zero = 0;
    const auto test = [&](int c, float score) {
      zero += 0 * score;
      visit(c, score);
    };
    axis.each_class(position, group, test, x);
    if (zero == 0) return;
    int first = INT32_MAX;
    axis.each_class(
        position, group,
        [&](int c, float score) { first = is_finite(score) ? first : lesser(first, c); }, x);
    const int64_t at = axis.offset(position, first);
    state->pending.bad.report(step, order(at), x(at));
  }
};

// A tie goes to the higher index.
struct Candidate {
  float value = -INFINITY;
  float index = -1;

  MINI_KERNEL bool beats(const Candidate& other) const {
    return value > other.value || (value == other.value && index > other.index);
  }
  MINI_KERNEL friend Candidate operator+(const Candidate& a, const Candidate& b) {
    return b.beats(a) ? b : a;
  }
};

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
                    labels.shape() == scores.shape() && s.node().spec.traits().takes_soft_labels
                        ? "give one class number for each position, or set loss_param { "
                          "soft_labels: true } for probabilities"
                        : "give one class number for each position, not a one-hot vector; masks "
                          "must have the size of the scores",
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
    return fixed > 0 ? fixed : tally.count > 0 ? static_cast<float>(tally.count) : 1;
  }
};

}  // namespace mini
