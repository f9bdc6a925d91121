// Lengths that a solver gives in epochs.
#pragma once

#include "core/config/options.h"

namespace mini {

// The first of its fields that does, or "".
std::string field_in_epochs(const Options& solver);

// The same solver with Caffe's fields in their place, for an epoch of so many iterations.
Options in_iterations(Options solver, int64_t epoch);

}  // namespace mini
