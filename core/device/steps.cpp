#include "core/device/steps.h"

#include "core/base/crash.h"
#include "core/base/text.h"
#include "core/plan/diagnosis.h"

namespace mini {
namespace {

// The host cannot follow a pointer into a GPU's memory.
void explain_host_access(Report& report, const StepContext& context, const void* address) {
  if (context.device.kind() != DeviceKind::gpu || !context.device.holds(address, 0)) return;
  std::string place = "a buffer";
  for (size_t i = 0; i < context.tensors.size(); ++i) {
    const Tensor& tensor = context.tensors[i];
    const int64_t byte =
        static_cast<const std::byte*>(address) - static_cast<const std::byte*>(tensor.raw());
    if (byte >= 0 && byte < tensor.format().bytes())
      place = cat("element ", byte / size_of(tensor.type()), " of ",
                  context.step.arguments[i].slot.str());
  }
  report.code = Code::wrong_device;
  report.fatal = true;
  report.message = cat("host code used ", place, ", which is on ", context.device.name());
  report.help =
      "there is no cpu_data() here: give the kernel the pointer, and read the value there";
}

// For a layer that was not fused. What its kernels hand on to each other lies in temporaries.
void run_formulas(StepContext& context, const Node& node) {
  const Plan plan = lower(context.step, node);
  std::vector<void*> addresses(plan.buffers.size());
  for (size_t i = 0; i < context.tensors.size(); ++i) addresses[i] = context.tensors[i].raw();

  // Its kernels are ours, so the audit has no need to watch their temporaries.
  context.lend = nullptr;
  for (const Step& step : plan.steps) {
    std::vector<Tensor> tensors;
    for (const Argument& argument : step.arguments) {
      const auto& [buffer, format] = argument.operand;
      if (addresses[buffer] == nullptr)
        addresses[buffer] = Run(context).temporary(format.shape, format.type).raw();
      tensors.push_back(context.tensor(addresses[buffer], format));
    }
    StepContext inner{context.device,      context.workspace, step,
                      context.step_number, tensors,           context.state,
                      context.random,      context.owned,     context.library_plans};
    inner.owned_used = context.owned_used;
    Run run(inner);
    step.op(run);
    context.owned_used = inner.owned_used;
  }
}

}  // namespace

void call_step(Run& run, const Node* node) {
  const Step& step = run.context().step;
  if (step.op != nullptr) return step.op(run);
  if (node->formulas) return run_formulas(run.context(), *node);
  step.pass == Pass::forward ? node->layer->forward(run) : node->layer->backward(run);
  if (!node->type->built_in) run.context().device.check_launches();
}

void blaming_step(const StepContext& context, const Net& net, const Plan& plan,
                  const std::function<void()>& work) {
  const CrashSuspect suspect([&](Report& report, const char* signal, const void* address) {
    report.message = cat("the step ", plan.title(context.step), " crashed: ", signal);
    report.help =
        "correct the kernel's indexing; a View in place of the raw pointer checks each access";
    if (context.stream != nullptr) {
      report.because = "the audit ran it on the CPU, to compare the two devices";
      report.help += "\nif it has no CPU code, declare runs_only_on(DeviceKind::gpu) in setup()";
    }
    report.phase = name_of(net.phase);
    explain_host_access(report, context, address);
    Diagnosis(net, plan).blame(report, context.step_number);
  });
  try {
    work();
  } catch (Error& error) {
    Diagnosis(net, plan).blame(error, context.step_number);
    throw;
  }
}

void run_op(Device& device, Workspace& workspace, PassState* state, const std::string& name,
            const std::vector<Tensor>& reads, const std::vector<Tensor>& writes,
            std::any constants) {
  Step step{.name = name, .constants = std::move(constants)};
  for (int i = 0; i < std::ssize(reads); ++i) step.arguments.push_back({{Role::bottom, i}});
  for (int i = 0; i < std::ssize(writes); ++i) step.arguments.push_back({{Role::top, i}});
  std::vector<Tensor> tensors = reads;
  tensors.insert(tensors.end(), writes.begin(), writes.end());
  std::vector<Memory> owned;
  workspace.begin_step(0);
  StepContext context{device, &workspace, step, kMaxSteps, tensors, state, {}, owned};
  Run run(context);
  find_op(name)(run);
  MINI_CHECK(owned.empty());
}

}  // namespace mini
