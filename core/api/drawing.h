#pragma once

#include "core/net/net.h"

namespace mini {

// An SVG picture: a box for each layer, with the shapes of its tops, and a line for each bottom.
std::string drawing_of(const Net& net);

}  // namespace mini
