#include "core/base/fault.h"
#include "core/base/text.h"
#include "core/plan/passes.h"

namespace mini {

Content PlanBuilder::value(int id, bool diff) const {
  return {diff ? Content::Kind::value_diff : Content::Kind::value, id, net.values[id].name};
}

Content PlanBuilder::param(int id, bool diff) const {
  const Param& p = net.params[id];
  return {diff ? Content::Kind::param_diff : Content::Kind::param, id,
          cat(net.nodes[p.node].spec.name, '.', p.index)};
}

Operand PlanBuilder::buffer(Content content, const Format& format) {
  plan.buffers.push_back({.content = std::move(content), .format = format});
  return {static_cast<int>(plan.buffers.size()) - 1, format};
}

Operand PlanBuilder::lasting(const std::string& key, Content content, const Format& format) {
  const auto [place, fresh] = lasting_.try_emplace(key, static_cast<int>(plan.buffers.size()));
  if (fresh) plan.buffers.push_back({.content = std::move(content), .format = format, .key = key});
  return {place->second, format};
}

Operand PlanBuilder::weights(int param_id) {
  return lasting(request.param_keys.at(param_id), param(param_id), net.params[param_id].format);
}

Operand PlanBuilder::pending(int param_id) {
  return lasting(request.param_keys.at(param_id) + "/pending", param(param_id),
                 net.params[param_id].format);
}

Operand PlanBuilder::carried(const Node& layer, int scratch, bool pending) {
  return lasting(
      cat(request.scope, "/carried/", layer.number, '/', scratch, pending ? "/pending" : ""),
      {.name = cat(layer.spec.name, ".state", scratch)}, {layer.scratch[scratch].seen});
}

// A test net moves its own recurrent state on, but not the statistics that it shares. A plan that
// only measures or checks gradients commits neither, and so can repeat a pass.
std::pair<std::vector<Operand>, std::vector<Operand>> PlanBuilder::changed_state(bool opening) {
  const bool statistics = opening || request.update || request.commits_state;
  std::set<int> ids;
  std::vector<Operand> copies;
  std::vector<Operand> originals;
  for (const Node& layer : plan.nodes) {
    for (const PortSpec& port : layer.params) {
      if (port.updated && statistics) ids.insert(port.id);
    }
    for (int k = 0; k < std::ssize(layer.scratch); ++k) {
      if (!layer.scratch[k].carried || (request.backward && !statistics)) continue;
      copies.push_back(carried(layer, k, true));
      originals.push_back(carried(layer, k, false));
    }
  }
  for (const int id : ids) {
    copies.push_back(pending(id));
    originals.push_back(weights(id));
  }
  return {copies, originals};
}

void PlanBuilder::copy_state(const std::string& name, int64_t period) {
  auto [from, to] = changed_state(period > 0);
  if (period > 0) std::swap(from, to);
  if (!from.empty()) op(name, from, to, period, Access::update);
}

Operand PlanBuilder::keep(const Operand& operand) {
  plan.buffers[operand.buffer].kept = true;
  return operand;
}

Operand PlanBuilder::fetch(const Operand& from, const Format& format) {
  const Format& has = from.format;
  if (has.shape != format.shape) {  // other changes of shape go through the plain layout
    if (keeps_channels(has.shape, format.shape))
      return fetch({from.buffer, {format.shape, has.type, has.layout}}, format);
    const Type type = has.lies_as(Layout::plain) ? has.type : format.type;
    const Operand plain = fetch(from, {has.shape, type, Layout::plain});
    return fetch({plain.buffer, {format.shape, type, Layout::plain}}, format);
  }
  const auto fits = [&](const Format& f) {
    return f.shape == format.shape && f.type == format.type && f.lies_as(format.layout);
  };
  if (fits(has)) return {from.buffer, format};
  for (const Operand& made : conversions_[from.buffer]) {
    if (fits(made.format)) return {made.buffer, format};
  }
  const Content content = plan.buffers[from.buffer].content;
  const auto cast = [type = format.type](const std::vector<Term>& x) { return x[0].rounded(type); };
  const bool moves = !has.lies_as(format.layout);
  Operand converted = moves ? buffer(content, format) : computed(content, format, {from}, cast);
  if (moves) op("convert", {from}, {converted});
  conversions_[from.buffer].push_back(converted);
  return converted;
}

Step& PlanBuilder::add(Step step) {
  for (const Argument& argument : step.arguments) {
    if (step.op == nullptr && !step.formula && argument.access != Access::read)
      plan.buffers[argument.operand.buffer].writer = step.node;
  }
  if (std::ssize(plan.steps) < kMaxSteps) return plan.steps.emplace_back(std::move(step));
  throw Error(
      {.code = Code::size_overflow,
       .message = cat("the net needs more than the ", kMaxSteps, " steps that a plan holds"),
       .help = "use fewer layers"});
}

Step& PlanBuilder::op(const std::string& name, const std::vector<Operand>& reads,
                      const std::vector<Operand>& writes, std::any constants, Access access) {
  Step step{.name = name,
            .pass = pass,
            .node = node,
            .op = find_op(name),
            .constants = std::move(constants)};
  for (int i = 0; i < std::ssize(reads); ++i)
    step.arguments.push_back({{Role::bottom, i}, reads[i]});
  for (int i = 0; i < std::ssize(writes); ++i)
    step.arguments.push_back({{Role::top, i}, writes[i], access});
  return add(std::move(step));
}

Operand PlanBuilder::computed(Content content, const Format& format,
                              const std::vector<Operand>& from, decltype(Step::formula) formula) {
  Step step{.pass = pass, .node = node, .formula = std::move(formula)};
  for (const Operand& operand : from) step.arguments.push_back({{}, operand});
  step.arguments.push_back({{}, buffer(std::move(content), format), Access::write});
  return add(std::move(step)).arguments.back().operand;
}

Operand PlanBuilder::filled(Content content, const Format& format, float value) {
  return computed(std::move(content), format, {},
                  [value](const auto& /*none*/) { return Term(value); });
}

Operand PlanBuilder::summed(const Operand& term, const std::string& key, int64_t batches) {
  Format format = term.format;
  format.type = Type::f32;
  Operand sum = lasting(key, plan.buffers[term.buffer].content, format);
  op("accumulate", {term}, {sum}, batches, Access::update);
  return sum;
}

}  // namespace mini
