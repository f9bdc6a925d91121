#pragma once

#include "core/base/error.h"

namespace mini {

// Layers that have the same problem share one report.
std::vector<Report> merged(const std::vector<Report>& problems);

// Throws the first of the merged problems, if there is one, with the others attached.
void throw_if_any(const std::vector<Report>& problems);

// Inside a catch block: whatever was thrown, as an Error.
Error current_error();

}  // namespace mini
