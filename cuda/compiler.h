// Compiles CUDA at run time, and keeps the results on disk.
#pragma once

#include <string>

namespace mini::cuda {

// What a driver loads, for a card of this architecture, such as 90. Any thread may call it.
std::string compile(const std::string& source, int architecture);

}  // namespace mini::cuda
