// Lowers backward for every layer that a gradient reaches. Which gradients anyone needs is not
// asked here: drop_unused_steps() removes the rest, and with it what frozen layers would keep.
#include <algorithm>
#include <numeric>

#include "core/base/text.h"
#include "core/plan/passes.h"

namespace mini {
namespace {

class Backward {
 public:
  explicit Backward(PlanBuilder& builder)
      : b_(builder),
        value_terms_(builder.net.values.size()),
        param_terms_(builder.net.params.size()) {
    for (const Node& node : b_.plan.nodes) {
      for (const PortSpec& param : node.params) ++users_left_[param.id];
    }
    for (const int id : b_.request.given_diffs) {
      const Operand given = b_.lasting(cat(b_.request.scope, "/diff/", id), b_.value(id, true),
                                       {b_.net.values[id].shape});
      value_terms_[id].push_back(b_.plan.given_diffs[id] = given);
    }
  }

  void add(const Node& node) {
    for (const PortSpec& top : node.tops) {
      const float weight = b_.net.values[top.id].loss_weight;
      if (weight != 0) value_terms_[top.id].push_back(seed(top, weight));
      if (std::ranges::count(b_.request.kept_diffs, top.id) > 0) keep_gradient(top);
    }
    const auto reached = [&](const PortSpec& top) {
      return top.gradient && !value_terms_[top.id].empty();
    };
    if (node.is_input) {
      if (!b_.request.keep_diffs || !b_.net.force_backward) return;
      for (const PortSpec& top : node.tops) {
        if (reached(top)) keep_gradient(top);
      }
    } else if (node.aliases()) {
      for (const PortSpec& top : node.tops) {
        for (const Operand& term : value_terms_[top.id]) pass_down(node, top.alias_of, term);
      }
    } else if (std::any_of(node.tops.begin(), node.tops.end(), reached)) {
      for (const Stage& stage : node.stages) add_stage(node, stage);
    }
    for (const PortSpec& param : node.params) {
      if (--users_left_[param.id] == 0) finish(param.id);
    }
  }

  std::map<int, Operand> gradients;

 private:
  Operand seed(const PortSpec& top, float weight) {
    if (!b_.plan.loss_scale) return b_.filled(b_.value(top.id, true), {top.shape}, weight);
    return b_.computed(b_.value(top.id, true), {top.shape}, {b_.plan.loss_scale},
                       [weight](const std::vector<Term>& scale) { return weight * scale[0]; });
  }

  // A gradient that goes straight into the update is as good in 16 bits. Any sum of them is in f32.
  bool stays_narrow(int param) const {
    const PlanRequest& request = b_.request;
    return is_narrow(request.type) && request.update && request.update->iter_size == 1 &&
           !request.collective && !request.keep_diffs && users_left_.at(param) == 1 &&
           param_terms_[param].empty();
  }

  void keep_gradient(const PortSpec& top) {
    std::vector<Operand> terms = value_terms_[top.id];  // the layer adds them up in its own format
    b_.plan.value_diffs[top.id] = b_.keep(total(terms, b_.value(top.id, true), {top.shape}));
  }

  void add_stage(const Node& node, const Stage& stage) {
    if (stage.writes.empty()) return;
    Step step{.name = stage.name, .pass = Pass::backward, .node = b_.node};
    for (const Slot slot : stage.reads) {
      const Operand& forward = bound(slot);
      const int id = node.port(slot).id;
      step.arguments.push_back(
          {slot, slot.role == Role::top_diff
                     ? total(value_terms_[id], b_.value(id, true), forward.format)
                     : forward});
    }
    for (const Slot slot : stage.writes) {
      const PortSpec& port = node.port(slot);
      Operand out = bound(slot);
      if (slot.role == Role::bottom_diff) {
        out = b_.buffer(b_.value(port.id, true), out.format);
        pass_down(node, slot.index, out);
      } else if (slot.role == Role::param_diff) {
        if (stays_narrow(port.id) && node.type->built_in) narrow_.insert(port.id);
        if (port.f32_gradient && !narrow_.contains(port.id)) out.format.type = Type::f32;
        out = b_.buffer(b_.param(port.id, true), out.format);
        param_terms_[port.id].push_back(out);
      }
      step.arguments.push_back({slot, out, Access::write});
    }
    b_.add(std::move(step));
  }

  const Operand& bound(Slot slot) const { return b_.bound[b_.node].at(slot.primal()); }

  void pass_down(const Node& node, int bottom, const Operand& term) {
    const std::vector<int64_t>& allowed = node.spec.propagate_down;
    if (allowed.empty() || allowed[bottom] != 0 || b_.net.force_backward) {
      value_terms_[node.bottoms[bottom].id].push_back(term);
    }
  }

  // Leaves the sum in place of its terms, for the next who asks.
  Operand total(std::vector<Operand>& terms, const Content& content, const Format& format) {
    if (terms.empty()) terms = {b_.filled(content, format, 0)};
    if (terms.size() > 1) {
      for (Operand& term : terms) term = b_.fetch(term, format);
      terms = {b_.computed(content, format, terms, [](const std::vector<Term>& all) {
        return std::accumulate(all.begin() + 1, all.end(), all[0]);
      })};
    }
    return b_.fetch(terms[0], format);
  }

  void finish(int id) {
    const Param& param = b_.net.params[id];
    const bool forced = param.has_gradient && b_.net.force_backward && !b_.request.update;
    if (!param.learns() && !forced) return;
    Format format = param.format;
    if (narrow_.contains(id)) format.type = param_terms_[id][0].format.type;
    Operand gradient = total(param_terms_[id], b_.param(id, true), format);
    if (b_.request.update && b_.request.update->iter_size > 1) {
      gradient = b_.summed(gradient, b_.request.param_keys[id] + "/gradient",
                           b_.request.update->iter_size);
    }
    if (b_.request.keep_diffs) b_.plan.param_diffs[id] = b_.keep(gradient);
    gradients[id] = gradient;
  }

  PlanBuilder& b_;
  std::vector<std::vector<Operand>> value_terms_;
  std::vector<std::vector<Operand>> param_terms_;
  std::map<int, int> users_left_;
  std::set<int> narrow_;
};

}  // namespace

std::map<int, Operand> add_backward(PlanBuilder& b) {
  b.pass = Pass::backward;
  if (b.request.update && b.request.type == Type::fp16)
    b.plan.loss_scale =
        b.lasting(b.request.scope + "/loss scale", {.name = "the loss scale"}, {{1}});
  Backward backward(b);
  for (b.node = static_cast<int>(b.plan.nodes.size()) - 1; b.node >= 0; --b.node)
    backward.add(b.plan.nodes[b.node]);
  return backward.gradients;
}

}  // namespace mini
