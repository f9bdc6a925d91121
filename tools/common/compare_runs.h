// One page for several runs.
#pragma once

#include "tools/common/command_line.h"

namespace mini {

// Their curves over each other, and the settings in which they differ.
std::string compare_runs(const Words& prefixes);

}  // namespace mini
