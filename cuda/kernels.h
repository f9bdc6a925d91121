// The device's own kernels.
#pragma once

#include <cuda_runtime_api.h>

#include "core/net/run.h"

namespace mini::cuda {

// Adds bias, if given, to each row, and then takes the ReLU if asked.
void finish_rows(const Tensor& rows, const Tensor& bias, bool relu, const Tensor& gelu, Run& run);

// A node that sets so many words of four bytes to zero.
cudaGraphNode_t add_clearing(cudaGraph_t graph, void* words, int count);

void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows, bool ordered,
                 Run& run);

}  // namespace mini::cuda
