#pragma once

#include "core/device/device.h"
#include "cuda/status.h"

namespace mini::cuda {

// See Device::capture().
std::unique_ptr<Graph> capture(cudaStream_t stream, const std::vector<std::vector<int>>& after,
                               const std::function<void(int)>& enqueue);

}  // namespace mini::cuda
