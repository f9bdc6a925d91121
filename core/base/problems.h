#pragma once

#include "core/base/error.h"

namespace mini {

// Throws the first of the problems, if there is one, with the others attached. Layers that have the
// same problem share one report.
void throw_if_any(const std::vector<Report>& problems);

// Inside a catch block: whatever was thrown, as an Error.
Error current_error();

}  // namespace mini
