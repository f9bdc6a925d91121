#include "core/engine/audit_pass.h"

#include <list>

#include "core/base/log.h"
#include "core/base/text.h"

namespace mini {
namespace {

std::string likeness(const Plan& plan, const std::vector<int>& steps) {
  const LayerSpec& spec = plan.nodes[plan.steps[steps[0]].node].spec;
  std::string key = spec.type + spec.deployed_blocks().wire_format();
  for (const int step : steps) {
    for (const Argument& argument : plan.steps[step].arguments)
      key += cat(argument.slot.str(), argument.operand.format.str(), argument.wanted);
  }
  return key;
}

}  // namespace

std::optional<std::vector<Report>> audit_pass(Executor& executor, int64_t batch,
                                              const audit::Scope& options) {
  const Plan& plan = executor.plan();
  DeviceState& device_state = executor.device_state();
  std::map<int, std::vector<int>> steps_of;  // by node
  int end = 0;
  for (int i = 0; i < plan.pass_end; ++i) {
    const Step& step = plan.steps[i];
    if (step.op != nullptr || !(options.built_in || plan.is_custom(step))) continue;
    if (plan.nodes[step.node].scrutiny == Scrutiny::none) continue;
    steps_of[step.node].push_back(i);
    if (step.pass == Pass::forward) end = i + 1;
  }
  std::vector<Report> warnings;
  std::set<std::string> seen;
  std::list<audit::LayerAudit> audits;
  executor.bind();
  for (int i = 0; i < end; ++i) {
    if (executor.skips_in_release(i) && !device_state.settings().debug) continue;
    const Step& step = plan.steps[i];
    const bool judged = step.op == nullptr && steps_of.contains(step.node);
    if (judged && device_state.fetch<PassState>(executor.state()).pending.any())
      return std::nullopt;
    bool audited =
        judged && (seen.insert(likeness(plan, steps_of[step.node])).second || options.after_fault);
    if (audited) {
      device_state.ranks().beat();
      audits.emplace_front(
          audit::Subject{executor.net(), plan, steps_of[step.node], device_state.device(),
                         [&](int buffer) { return executor.address(buffer); }, batch});
      audit::Scope scope = options;
      scope.thorough |= plan.nodes[step.node].scrutiny == Scrutiny::thorough;
      try {
        if (!audits.front().run_alone(scope, warnings)) return std::nullopt;
      } catch (const Error& error) {  // it may rightly refuse inputs that the audit has changed
        if (error.code != Code::exception) throw;
        log_info(cat("The audit of layer ", error.layer, " ends early: ", error.message));
        audits.pop_front();
        audited = false;
      }
    }
    const auto run = [&] {
      executor.run_step(i);
      executor.wait_for(i);
    };
    audited ? audits.front().check_forward_in_place(run) : run();
  }
  for (audit::LayerAudit& one : audits) one.check_backward_in_place();
  return warnings;
}

}  // namespace mini
