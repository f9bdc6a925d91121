// What a loss compares a softmax with: a label for each position, or a probability for each score.
#pragma once

#include "layers/loss/exponentials.h"

namespace mini {

struct Targets {
  View<const float, 1> given;  // soft ones lie as the scores do
  ClassAxis axis;
  IgnoredLabel ignored;
  bool soft;

  MINI_KERNEL void report_to(uint64_t* slot) { given.report_to(slot); }

  // -1 where it is ignored, or there is none.
  MINI_KERNEL int label(int64_t position) const {
    const float label = given.load_if<1>(!soft, position)[0];
    return soft || ignored(label) ? -1 : axis.class_of(label);
  }

  // Calls visit(c, score, target) for each class of a group.
  template <class Visit>
  MINI_KERNEL void each_class(int64_t position, int64_t group, const View<const Real, 1>& x,
                              const Visit& visit) const {
    if (soft) return axis.each_class(position, group, visit, x, given);
    const int own = label(position);
    axis.each_class(
        position, group, [&](int c, float score) { visit(c, score, c == own ? 1.0F : 0.0F); }, x);
  }

  // For N neighbouring scores: zeros, unless they are soft.
  template <int N>
  MINI_KERNEL Pack<N> soft_pack(int64_t first) const {
    return given.load_if<N>(soft, first);
  }
};

// Bottom 1, as a loss's set-up finds it.
class TargetsPort {
 public:
  // One net can have soft labels in training and whole ones in testing, so the shape decides.
  TargetsPort(Setup& s, const Port& scores, int axis) {
    const Options o = s.options("loss_param");
    ignored_ = ignored_label(o);
    soft_ = o.flag("soft_labels") && s.bottom(1).shape() == scores.shape() && scores.dim(axis) > 1;
    if (!soft_) {
      declare_labels(s, scores, axis, "loss_param");
      return;
    }
    s.bottom(1).no_gradient().any_layout().seen_as(ClassAxis(scores.shape(), axis).shape());
    s.node().bottoms[1].contracts.push_back(
        {.kind = Contract::Kind::targets,
         .domain = {0, 1},
         .help = "soft labels are probabilities; a position that is to be ignored holds zeros"});
  }

  bool is_soft() const { return soft_; }
  Targets in(const Run& r, const ClassAxis& axis) const {
    return {flat(r.bottom(1)), axis, ignored_, soft_};
  }

 private:
  IgnoredLabel ignored_;
  bool soft_;
};

}  // namespace mini
