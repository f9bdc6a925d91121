// The device's own kernels.
#pragma once

#include <cuda_runtime_api.h>

#include "core/net/run.h"

namespace mini::cuda {

// Adds bias, if given, to each row, and then takes the ReLU if asked.
void finish_rows(const Tensor& rows, const Tensor& bias, bool relu, const Tensor& gelu, Run& run);

// The mask and the sums of a Convolution, as a pass of their own. A row has whole packs of 16 bits.
void sum_rows(const Tensor& rows, const void* mask, void* sums, void* squares, Run& run);

// Writes the headers of partial sums that a library gives whole.
void mark_one_part(void* sums, void* squares, cudaStream_t stream);

// A node that sets so many words of four bytes to zero.
cudaGraphNode_t add_clearing(cudaGraph_t graph, void* words, int count);

void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows, bool ordered,
                 Run& run);

}  // namespace mini::cuda
