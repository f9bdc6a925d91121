#include "core/net/node.h"

#include <algorithm>

#include "core/base/fault.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/net/unsupported.h"

namespace mini {
namespace {

int64_t count_declared(const std::deque<PortSpec>& ports) {
  return std::count_if(ports.begin(), ports.end(),
                       [](const PortSpec& port) { return port.declared; });
}

void require_count(const Node& node, std::string_view field, int64_t taken, int64_t given) {
  if (taken == given) return;
  node.spec.options.refuse(
      "",
      cat(node.spec.type, " has ", counted(taken, field), " here, and the prototxt gives ", given),
      cat(taken < given ? "remove " : "add ", counted(std::abs(given - taken), field)));
}

void require_sizes(const std::deque<PortSpec>& ports, std::string_view role) {
  for (const PortSpec& port : ports) {
    const std::vector<int64_t>& dims = port.shape.dims();
    if (port.shape.rank() > kMostAxes) {
      throw Error(
          {.code = Code::size_overflow,
           .message = cat("a ", role, " would have ", dims.size(), " axes, more than ", kMostAxes),
           .help = "merge some of them"});
    }
    if (std::any_of(dims.begin(), dims.end(), [](int64_t size) { return size < 1; })) {
      throw Error({.code = Code::shape_mismatch,
                   .message = cat("a ", role, " would have the shape ", port.shape),
                   .help = "every axis needs at least one element",
                   .actual_shape = dims});
    }
    if (port.shape.count() >= kMaxElements) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("a ", role, " of shape ", port.shape, " has 2^", kIndexBits,
                                  " elements or more"),
                   .help = "use a smaller batch, or cut the input into tiles",
                   .actual_shape = dims});
    }
  }
}

std::vector<Slot> slots_of(const std::deque<PortSpec>& ports, Role role, bool gradients = false) {
  std::vector<Slot> slots;
  for (int i = 0; i < std::ssize(ports); ++i) {
    if (!gradients) slots.push_back({role, i});
    if (gradients && ports[i].gradient) slots.push_back(Slot{role, i}.diff());
  }
  return slots;
}

void append(std::vector<Slot>& to, const std::vector<Slot>& more) {
  for (const Slot slot : more) {
    if (std::find(to.begin(), to.end(), slot) == to.end()) to.push_back(slot);
  }
}

// A layer that names no stages has one, which writes every gradient.
void complete_stages(Node& node) {
  if (node.stages.empty()) {
    Stage& stage = node.stages.emplace_back();
    append(stage.reads, slots_of(node.bottoms, Role::bottom));
    append(stage.reads, slots_of(node.tops, Role::top));
    append(stage.reads, slots_of(node.scratch, Role::scratch));
  }
  Stage& stage = node.stages[0];
  if (!stage.name.empty()) return;
  append(stage.reads, slots_of(node.params, Role::param));
  append(stage.reads, slots_of(node.tops, Role::top, true));
  append(stage.writes, slots_of(node.bottoms, Role::bottom, true));
  append(stage.writes, slots_of(node.params, Role::param, true));
}

}  // namespace

Slot Slot::diff() const {
  MINI_CHECK(role == Role::bottom || role == Role::top || role == Role::param);
  return {role == Role::bottom ? Role::bottom_diff
          : role == Role::top  ? Role::top_diff
                               : Role::param_diff,
          index};
}

Slot Slot::primal() const {
  switch (role) {
    case Role::bottom_diff: return {Role::bottom, index};
    case Role::top_diff: return {Role::top, index};
    case Role::param_diff: return {Role::param, index};
    default: return *this;
  }
}

std::string Slot::str() const {
  constexpr const char* kNames[] = {"bottom", "top",         "param",    "scratch",
                                    "batch",  "bottom_diff", "top_diff", "param_diff"};
  return cat(kNames[static_cast<int>(role)], '(', index, ')');
}

const PortSpec& Node::port(Slot slot) const {
  switch (slot.primal().role) {
    case Role::bottom: return bottoms.at(slot.index);
    case Role::top: return tops.at(slot.index);
    case Role::param: return params.at(slot.index);
    default: return scratch.at(slot.index);
  }
}

PortSpec& Node::port(Slot slot) { return const_cast<PortSpec&>(std::as_const(*this).port(slot)); }

void Node::set_up() {
  if (type->built_in) refuse_unsupported_options(spec.options);
  Setup setup(*this);
  layer->setup(setup);
  require_count(*this, "bottom", count_declared(bottoms), std::ssize(bottoms));
  if (is_loss && spec.tops.empty()) spec.tops.push_back(spec.name);
  require_count(*this, "top", count_declared(tops), std::ssize(spec.tops));
  if (spec.params.size() > params.size()) {
    require_count(*this, "param", std::ssize(params), std::ssize(spec.params));
  }
  if (!spec.loss_weights.empty()) {
    require_count(*this, "loss_weight", std::ssize(tops), std::ssize(spec.loss_weights));
  }
  if (!spec.propagate_down.empty()) {
    require_count(*this, "propagate_down", std::ssize(bottoms), std::ssize(spec.propagate_down));
  }
  require_sizes(tops, "top");
  require_sizes(params, "parameter");
  require_sizes(scratch, "scratch buffer");
  if (std::any_of(tops.begin(), tops.end(),
                  [&](const PortSpec& top) { return (top.alias_of >= 0) != aliases(); })) {
    throw Error({.code = Code::layer_invalid,
                 .message = "some of the layer's tops alias a bottom and some do not",
                 .help = "let forward() write them all"});
  }
  const auto keeps_state = [](const PortSpec& port) { return port.updated || port.carried; };
  if (formulas && !type->built_in &&
      (std::ranges::any_of(params, keeps_state) || std::ranges::any_of(scratch, keeps_state))) {
    throw Error({.code = Code::layer_invalid,
                 .message = "the layer declares formulas(), and keeps state from pass to pass",
                 .help = "remove formulas(), and write its kernels with floats"});
  }
  complete_stages(*this);
}

}  // namespace mini
