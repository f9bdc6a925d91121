// Runs a formula's kernel on all cores. The work is cut by sizes alone, so the result does not
// depend on the number of threads.
#pragma once

#include "core/formula/kernel.h"

namespace mini {
struct StepContext;
}

namespace mini::cpu {

void interpret(const Kernel& kernel, const StepContext& context);

}  // namespace mini::cpu
