// Compiles, loads and launches the kernels of formulas.
#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "core/device/step_context.h"
#include "cuda/formula_source.h"

namespace mini::cuda {

class Formulas {
 public:
  Formulas(cudaStream_t stream, const cudaDeviceProp& card) : stream_(stream), card_(card) {}

  // Each step must have a Kernel. Those that are new are compiled side by side.
  void prepare(const std::vector<const Step*>& steps);

  void launch(const StepContext& context);

 private:
  struct Function;
  struct Launch;

  static std::shared_ptr<const Function> load(const std::string& code);
  int64_t parts_of(const Kernel& kernel, const Launch& launch) const;

  cudaStream_t stream_;
  const cudaDeviceProp& card_;
  std::map<std::string, std::shared_ptr<const Function>> functions_;  // by their own text
};

}  // namespace mini::cuda
