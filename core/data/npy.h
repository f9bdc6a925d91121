// NumPy's .npy files.
#pragma once

#include <string>

#include "core/tensor/array.h"

namespace mini {

// Floats, integers or booleans, of either byte order, in C or Fortran order.
Array read_npy(const std::string& path);

void write_npy(const std::string& path, const Array& array);  // float32, C order

}  // namespace mini
