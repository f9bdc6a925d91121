// Scalars as TensorBoard reads them.
#pragma once

#include <cstdint>
#include <string>

namespace mini {

std::string events_file_name();

// The pieces of such a file. Whatever other files hold from `step` on is superseded.
std::string events_start(int64_t step);
std::string scalar_event(int64_t step, const std::string& tag, float value);

}  // namespace mini
