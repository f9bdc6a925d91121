#pragma once

#include <map>

#include "core/tensor/shape.h"
#include "tools/common/command_line.h"

namespace mini {

// Of --shape BLOB=N,C,H,W. Throws usage.
std::map<std::string, Shape> read_shapes(const Words& pairs);

}  // namespace mini
