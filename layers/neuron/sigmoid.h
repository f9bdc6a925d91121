#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace mini {

MINI_KERNEL float sigmoid(float x) { return 1 / (1 + expf(-x)); }

}  // namespace mini
