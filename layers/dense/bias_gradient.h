// What the layers that add a bias, and may be fused with a ReLU, share in backward.
#pragma once

#include "layers/built_in.h"

namespace mini {

// Declares the stages "bias", "weights" and "bottom" for y = relu(x * w + b), where the bias and
// the ReLU may be absent. `masked` is scratch in the format of y, given if there is a ReLU.
void declare_linear_stages(Setup& s, Port x, Port w, std::optional<Port> bias, Port y,
                           std::optional<Port> masked, double flops);

// The "bias" stage: one pass applies the ReLU's mask and sums each channel.
void bias_stage(Run& r, int64_t channels, bool has_bias, bool relu);

// out = the sum of the rows.
void sum_rows(Run& r, const Tensor& rows, const Tensor& out);

// For a fusion's chain: whether its last layer is a ReLU without a slope.
bool ends_in_plain_relu(const std::vector<const Node*>& chain);

}  // namespace mini
