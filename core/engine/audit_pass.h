// A forward pass in which each custom layer is audited when its turn comes.
#pragma once

#include "core/audit/audit.h"
#include "core/engine/executor.h"

namespace mini {

// The batch must have been fed, and the gate shut. Gives the warnings, or nothing if the batch has
// a fault of its own, which is for a real pass to report.
std::optional<std::vector<Report>> audit_pass(Executor& executor, int64_t batch,
                                              const audit::Scope& options);

}  // namespace mini
