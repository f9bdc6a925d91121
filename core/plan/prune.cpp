#include <algorithm>

#include "core/plan/passes.h"

namespace mini {

// Walking backwards, a step stays if something later reads what it writes. Steps that write
// nothing are checks, and stay. So do the layers' forward steps: their contracts hold regardless.
void drop_unused_steps(Plan& plan, const std::map<int, Operand>& gradients) {
  std::vector<bool> needed(plan.buffers.size());
  for (size_t i = 0; i < needed.size(); ++i)
    needed[i] = plan.buffers[i].kept || !plan.buffers[i].key.empty();
  for (const auto& entry : gradients) needed[entry.second.buffer] = true;

  std::vector<Step> steps;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    bool writes = false;
    bool stays = step->op == nullptr && !step->formula && step->pass == Pass::forward;
    for (Argument& argument : step->arguments) {
      if (argument.access == Access::read) continue;
      writes = true;
      argument.wanted = needed[argument.operand.buffer] || argument.slot.role == Role::top;
      stays |= needed[argument.operand.buffer];
    }
    if (writes && !stays) continue;
    for (const Argument& argument : step->arguments) {
      if (argument.access != Access::write) needed[argument.operand.buffer] = true;
    }
    steps.push_back(std::move(*step));
  }
  std::reverse(steps.begin(), steps.end());
  plan.steps = std::move(steps);
}

}  // namespace mini
