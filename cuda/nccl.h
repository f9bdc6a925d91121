// NCCL as a Collective. The library is optional, and loaded when it is first asked for.
#pragma once

#include "core/exec/collective.h"
#include "cuda/status.h"

namespace mini::cuda {

bool has_nccl();

// On the current device. Every rank must call it.
std::unique_ptr<Collective> connect_nccl(Ranks& ranks, cudaStream_t stream);

}  // namespace mini::cuda
