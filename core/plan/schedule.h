// Turns a formula into steps.
#pragma once

#include "core/formula/formula.h"
#include "core/plan/plan.h"

namespace mini {

// The formula's own steps are numbers into `given`. It adds the buffers that it needs.
std::vector<Step> schedule(Formula& formula, std::vector<Step> given, std::vector<Buffer>& buffers);

}  // namespace mini
