// Writes a formula's kernel as CUDA. Sizes and constants are its argument and not its text, so that
// a net needs few kernels.
#pragma once

#include <string>

#include "cuda/formula_blocks.h"

namespace mini::cuda {

struct KernelSource {
  // `tensors` is how many the step has. With `large`, offsets take 64 bits.
  static KernelSource of(const Kernel& kernel, const Blocks& blocks, int tensors, bool large);

  // What the kernel takes, given the tensors' addresses and then those of the batch's number and
  // of StepContext::findings.
  std::vector<int64_t> argument(const std::vector<const void*>& addresses, int64_t parts) const;

  // The same in every kernel, and so neither kept nor compared.
  std::string whole_text() const;

  std::string head, body;
  std::vector<int64_t> words;
};

}  // namespace mini::cuda
