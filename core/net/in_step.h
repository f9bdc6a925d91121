#pragma once

#include "core/net/net.h"

namespace mini {

// Makes data layers that meet in a loss, as input and as target, draw one order, and the same crops
// and mirrors. It warns of what it cannot bring into step.
void keep_in_step(Net& net);

}  // namespace mini
