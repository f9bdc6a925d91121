#pragma once

#include "core/config/document.h"

namespace mini {

// Built on first use, and again after a layer has declared more options. Extensions or
// AllowUnknownField would also let a plugin's block parse, but would let its typos through.
std::shared_ptr<Schema> current_schema();

}  // namespace mini
