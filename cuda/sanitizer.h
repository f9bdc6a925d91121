// Tells compute-sanitizer which parts of the arena a step may use. It would otherwise see one large
// allocation, inside which no access is wrong.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/tensor/tensor.h"

namespace mini::cuda {

bool under_sanitizer();  // false with a toolkit before 12.9, whose NVTX has no memory calls
std::shared_ptr<void> confine_sanitizer(std::span<std::byte> arena,
                                        const std::vector<Tensor>& open);

}  // namespace mini::cuda
