#pragma once

#include "layers/built_in.h"

namespace mini {

// out = the sum of the rows, in f32.
void sum_rows(Run& r, const Tensor& rows, const Tensor& out);

}  // namespace mini
