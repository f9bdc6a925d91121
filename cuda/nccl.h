// Sums between GPUs. The library is loaded only by a job that needs it.
#pragma once

#include <functional>

#include "core/device/device.h"
#include "cuda/status.h"

namespace mini::cuda {

bool has_nccl();  // warns, with the reason, if not
std::string nccl_version();

// Throws if a link has failed, which NCCL tells only when asked. Empty without a connection.
using NcclWatch = std::function<void()>;

// Sets `watch` for as long as the result lives.
std::unique_ptr<Collective> connect_nccl(Ranks& ranks, cudaStream_t stream, bool deterministic,
                                         NcclWatch& watch);

// With a connection, polls it and `query` until that work is done.
void watch_nccl(const NcclWatch& watch, const std::function<cudaError_t()>& query);

}  // namespace mini::cuda
