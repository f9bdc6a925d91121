#include "core/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/plan/memory_report.h"
#include "core/plan/passes.h"

namespace mini {

const char* name_of(Pass pass) {
  return pass == Pass::forward ? "forward" : pass == Pass::backward ? "backward" : "update";
}

namespace {

Plan plan_within(const Net& net, const PlanRequest& request, std::optional<int64_t> arena) {
  PlanBuilder b(net, request);
  Plan& plan = b.plan;
  plan.red_zone = request.red_zone;
  plan.shapes_suffix = request.shapes_suffix;
  plan.turn = request.turn;
  plan.collective = request.collective;
  plan.nodes = net.nodes;
  add_forward(b, choose_types(net, request.type));
  const std::map<int, Operand> gradients =
      request.backward ? add_backward(b) : std::map<int, Operand>{};
  drop_unused_steps(plan, gradients);
  if (request.fuse) chunk_losses(b);
  fuse(plan, request, gradients);
  if (arena) recompute_to_fit(plan, gradients, *arena);
  add_update(b, gradients);

  const auto in_pass = [](const Step& step) { return step.pass != Pass::update; };
  plan.pass_end = static_cast<int>(std::count_if(plan.steps.begin(), plan.steps.end(), in_pass));
  place_buffers(plan);
  return std::move(plan);
}

}  // namespace

Plan make_plan(const Net& net, const PlanRequest& request) {
  Plan plan = plan_within(net, request, std::nullopt);
  if (!request.memory || !request.backward) return plan;
  const int64_t for_libraries = std::min<int64_t>(*request.memory / 4, 320 << 20);
  const int64_t excess = memory_needed({{&net, &plan}}) + for_libraries - *request.memory;
  if (excess > 0) plan = plan_within(net, request, plan.arena_bytes - excess);
  return plan;
}

bool Plan::has_custom_steps() const {
  return std::ranges::any_of(steps, [&](const Step& step) { return is_custom(step); });
}

std::string Plan::layers_of(const Step& step) const {
  constexpr size_t kMostNamed = 6;
  if (step.layers.empty()) return step.node < 0 ? "" : nodes[step.node].spec.name;
  std::vector<std::string> names;
  for (const int layer : step.layers) names.push_back(nodes[layer].spec.name);
  if (names.size() > kMostNamed) names = {names.front(), "...", names.back()};
  return join(names, "+");
}

std::string Plan::title(const Step& step) const {
  if (step.node < 0) return step.name;
  const std::string layer = cat(layers_of(step), ' ', name_of(step.pass));
  return step.name.empty()                           ? layer
         : step.op != nullptr && step.layers.empty() ? cat(layer, " (", step.name, ')')
                                                     : cat(layer, ' ', step.name);
}

std::string Plan::str() const {
  constexpr size_t kMostShown = 6;
  const auto list = [&](const Step& step, bool written) {
    std::vector<std::string> names;
    for (const Argument& argument : step.arguments) {
      if ((argument.access != Access::read) != written) continue;
      const Content& content = buffers[argument.operand.buffer].content;
      names.push_back(
          cat(content.is_diff() ? "d " : "", content.name, ' ', argument.operand.format.str()));
    }
    return names.size() > kMostShown ? counted(std::ssize(names), "tensor") : join(names);
  };
  std::string out;
  for (size_t i = 0; i < steps.size(); ++i) {
    out += fmt::format("{:4} {}: {} -> {}\n", i, title(steps[i]), list(steps[i], false),
                       list(steps[i], true));
  }
  return out;
}

}  // namespace mini
