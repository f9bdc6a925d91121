// Pooling over windows of any size, with kernels of its own.
#pragma once

#include "layers/vision/pooler.h"

namespace mini {

// The forward and the backward of a Pooling layer. For the maximum, scratch 0 has the winners.
void pool_large_windows(Run& r, const Pooler& pooler);
void unpool_large_windows(Run& r, const Pooler& pooler);

}  // namespace mini
