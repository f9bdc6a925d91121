// The end of a pass, and the update behind its gate.
#include "core/base/text.h"
#include "core/plan/passes.h"

namespace mini {

std::string history_key(const std::string& param_key, int list) {
  return cat(param_key, "/history", list);
}

void add_update(PlanBuilder& b, const std::map<int, Operand>& gradients) {
  b.node = -1;
  std::vector<Operand> all;
  all.reserve(gradients.size());
  for (const auto& entry : gradients) all.push_back(entry.second);
  const auto check_gradients = [&] {
    if (!all.empty()) b.op("check_gradients", all, {}).contract = Contract{};
  };
  if (b.request.collective) add_buckets(b, gradients);
  if (!b.request.update) check_gradients();
  b.op("end_pass", {}, {}).barrier = true;
  if (!b.request.update) return b.copy_state("commit_state", 0);

  b.pass = Pass::update;
  const UpdateRule& rule = *b.request.update;
  if (b.request.collective) add_agreement(b);
  check_gradients();
  std::vector<Operand> norm;
  if (rule.clip >= 0 && !all.empty()) {
    norm = {b.buffer({.name = "the gradient's norm"}, {{1}})};
    b.op("gradient_norm", all, norm);
  }
  b.plan.clock =
      b.lasting(b.request.scope + "/clock", {.name = "the clock"}, {{sizeof(Clock)}, Type::u8});
  b.op("gate", norm, {b.plan.clock}, rule, Access::update).barrier = true;
  b.copy_state("commit_state", 0);
  if (all.empty()) return;

  UpdateConstants constants{rule.optimizer};
  std::vector<Operand> state;
  for (const auto& entry : gradients) {
    const Param& param = b.net.params[entry.first];
    constants.lr_mults.push_back(param.lr_mult.value_or(1));
    constants.decay_mults.push_back(param.decay_mult.value_or(1));
    state.push_back(b.weights(entry.first));
  }
  for (int list = 0; list < rule.optimizer.histories(); ++list) {
    for (const auto& [id, gradient] : gradients) {
      state.push_back(b.lasting(history_key(b.request.param_keys[id], list),
                                {.name = b.param(id).name + ".history"}, gradient.format));
    }
  }
  all.insert(all.begin(), b.plan.clock);
  b.op("update", all, state, constants, Access::update);
}

}  // namespace mini
