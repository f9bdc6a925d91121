// The end of a pass, and the update behind its gate.
#include "core/base/text.h"
#include "core/plan/passes.h"

namespace mini {
namespace {

void check_finite(PlanBuilder& b, const std::vector<Operand>& operands) {
  if (!operands.empty()) b.op("check_finite", operands, {}).contract = Contract{};
}

// Weights, then each list of histories.
std::vector<Operand> learnt_state(PlanBuilder& b, const std::map<int, Operand>& gradients) {
  std::vector<Operand> state;
  for (const auto& entry : gradients) state.push_back(b.weights(entry.first));
  for (int list = 0; list < b.request.update->optimizer.histories(); ++list) {
    for (const auto& [id, gradient] : gradients) {
      state.push_back(b.lasting(history_key(b.request.param_keys[id], list),
                                {.name = b.param(id).name + ".history"}, b.net.params[id].format));
    }
  }
  return state;
}

void add_average(PlanBuilder& b) {
  std::vector<Operand> weights;
  std::vector<Operand> averages;
  for (int id = 0; id < std::ssize(b.request.average_keys); ++id) {
    const std::string& key = b.request.average_keys[id];
    if (key == b.request.param_keys[id]) continue;
    weights.push_back(b.weights(id));
    averages.push_back(
        b.lasting(key, {.name = b.param(id).name + ".average"}, b.net.params[id].format));
  }
  weights.push_back(b.plan.clock);
  if (!averages.empty())
    b.op("average_weights", weights, averages, b.request.update->ema_decay, Access::update);
}

}  // namespace

std::string history_key(const std::string& param_key, int list) {
  return cat(param_key, "/history", list);
}

void add_update(PlanBuilder& b, const std::map<int, Operand>& gradients) {
  b.node = -1;
  std::vector<Operand> all;
  all.reserve(gradients.size());
  for (const auto& entry : gradients) all.push_back(entry.second);

  if (b.request.collective) add_buckets(b, gradients);
  check_finite(b, b.changed_state(false).first);
  if (!b.request.update) {
    check_finite(b, all);
    b.op("end_pass", {}, {}).barrier = true;
    return b.copy_state("commit_state", 0);
  }

  // Within the pass, where a graph runs it beside the layers.
  const UpdateRule& rule = *b.request.update;
  const Operand clock = b.plan.clock =
      b.lasting(b.request.scope + "/clock", {.name = "the clock"}, {{sizeof(Clock)}, Type::u8});
  b.op("set_rate", {}, {clock}, rule, Access::update);
  b.op("end_pass", {}, {}).barrier = true;

  b.pass = Pass::update;
  if (b.request.collective) check_finite(b, add_agreement(b));
  UpdateConstants constants{rule};
  for (const auto& entry : gradients) {
    const Param& param = b.net.params[entry.first];
    constants.lr_mults.push_back(param.lr_mult.value_or(1));
    constants.decay_mults.push_back(param.decay_mult.value_or(1));
  }
  std::vector<Operand> rest = learnt_state(b, gradients);
  if (rule.clip >= 0 && !all.empty()) {
    rest.push_back(b.buffer({.name = "the gradient's norm"}, {{1}}));
    b.op("gradient_norm", all, {rest.back()});
  }
  rest.push_back(clock);
  std::vector<Operand> both = all;
  both.insert(both.end(), rest.begin(), rest.end());

  if (!all.empty()) b.op("check_update", both, {}, constants).contract = Contract{};
  b.op("gate", {}, {clock}, {}, Access::update).barrier = true;
  b.copy_state("commit_state", 0);
  if (!all.empty()) b.op("update", all, rest, constants, Access::update);
  add_average(b);
}

}  // namespace mini
