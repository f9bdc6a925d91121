// Calling a step, in a plan or outside one.
#pragma once

#include "core/device/step_context.h"

namespace mini {

// Runs the step's op, or else the node's layer.
void call_step(Run& run, const Node* node);

// Calls `work`, and puts an error or a crash in it down to the context's step.
void blaming_step(const StepContext& context, const Net& net, const Plan& plan,
                  const std::function<void()>& work);

// Runs an op that is not part of a plan.
void run_op(Device& device, Workspace& workspace, PassState* state, const std::string& name,
            const std::vector<Tensor>& reads, const std::vector<Tensor>& writes,
            std::any constants = {});

}  // namespace mini
