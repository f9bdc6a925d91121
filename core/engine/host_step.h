#pragma once

#include "core/device/step_context.h"

namespace mini {

// Runs a layer that has no GPU code: its arguments go to the host, and what it wrote comes back.
void run_on_host(const StepContext& on_gpu, int64_t red_zone,
                 const std::function<void(Run&)>& body);

}  // namespace mini
