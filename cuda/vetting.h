// A first look at a custom layer's own launches, before they can harm the context.
#pragma once

#include <optional>

#include "cuda/graph.h"

namespace mini::cuda {

class Vetting {
 public:
  explicit Vetting(Device& device) : device_(device) {}

  void run(const std::function<void()>& enqueue);  // see Device::vet()

  bool holds_back() const { return capture_.has_value(); }
  // For our own work in the middle of the layer's, which may have to wait.
  void let_pass(const std::function<void()>& work);

 private:
  cudaStream_t stream() const { return static_cast<cudaStream_t>(device_.stream()); }
  void hold_back();
  void release();

  Device& device_;
  std::optional<Capture> capture_;
};

}  // namespace mini::cuda
