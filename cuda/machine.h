// Reads the driver, the libraries and the card, for core/device/machine.h to judge.
#pragma once

#include "core/device/machine.h"

namespace mini::cuda {

Versions read_versions();

int count_devices();

// Launches a kernel from the library and from each plugin. Throws arch-mismatch.
void check_architectures(int ordinal);

}  // namespace mini::cuda
