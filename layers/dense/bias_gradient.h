// What the layers that add a bias, and may be fused with a ReLU, share in backward.
#pragma once

#include "layers/built_in.h"

namespace mini {

// Declares the stage "bias" for y = relu(z + b), where the bias and the ReLU may be absent.
// `masked` is scratch 0, in the format of y, given if there is a ReLU. Returns what holds the
// gradient of z.
Slot declare_bias_stage(Setup& s, std::optional<Port> bias, Port y, std::optional<Port> masked);

// Declares the stages "bottom" and "weights" for z = x * w. `kept` is x, or what stands for it.
void declare_product_stages(Setup& s, Slot dz, Port x, Slot kept, Port w, double flops);

// The "bias" stage: one pass applies the ReLU's mask and sums each channel.
void bias_stage(Run& r, int64_t channels, bool has_bias, bool relu);

// out = the sum of the rows.
void sum_rows(Run& r, const Tensor& rows, const Tensor& out);

bool is_plain_relu(const Node& relu);  // one without a slope

}  // namespace mini
