// A check of a whole net from outside, which covers the plan as well as the layers.
#pragma once

#include <string>

namespace mini {

// Compares the gradients of a net that Input layers feed with finite differences, element by
// element, and with `on_gpu` the GPU with the CPU. Returns what is wrong, or "".
std::string check_net(const std::string& prototxt, bool on_gpu);

}  // namespace mini
