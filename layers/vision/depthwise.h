// The depthwise convolution of mobile nets: 3x3, pad 1, stride 1 or 2, one filter for each channel.
#pragma once

#include "layers/built_in.h"

namespace mini {

bool is_tuned_depthwise(const ConvShape& shape);
void convolve_depthwise(Run& r, const Convolution& convolution);

}  // namespace mini
