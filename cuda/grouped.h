// 3x3 convolutions in narrow groups. They are bound by memory, and cuDNN's take two to four times
// as long as that allows.
#pragma once

#include "cuda/tuner.h"

namespace mini::cuda {

// Makes these kernels the problem's first candidate, if they take this convolution on this card.
void offer_grouped(Problem& problem, const Convolution& convolution, const cudaDeviceProp& card,
                   cudaStream_t stream);

}  // namespace mini::cuda
