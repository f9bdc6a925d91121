#pragma once

#include "core/device/device.h"

namespace mini {

std::unique_ptr<Device> make_cpu_device();

}  // namespace mini
