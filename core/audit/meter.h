// Measures and changes tensors on a device, with the audit's ops.
#pragma once

#include <any>
#include <array>

#include "core/device/step_context.h"
#include "core/plan/audit_ops.h"

namespace mini::audit {

using Dots = std::array<Dot, kDotBuckets>;

class Meter {
 public:
  explicit Meter(Device& device);

  Device& device() const { return device_; }
  Workspace& workspace() { return workspace_; }
  // From the host if a GPU is full: its kernels reach that too, slowly.
  Memory allocate(int64_t bytes) const;
  Tensor tensor(void* data, const Format& format) const;
  Tensor part(const Tensor& whole, int64_t first, int64_t end) const;  // in the order of memory
  std::vector<float> read(const Tensor& tensor) const;                 // in that order too
  float read(const Tensor& tensor, int64_t offset) const;

  Comparison compare(const Tensor& a, const Tensor& b, Tolerance tolerance = {});
  int64_t first_change(std::byte* a, std::byte* b, ByteRange range);
  Dots dots(const Tensor& a, const Tensor& b);
  void nudge(const Tensor& to, const std::vector<Tensor>& from, const Nudge& how);

 private:
  template <class Result>
  Result measure(const std::string& op, const Tensor& a, const Tensor& b, std::any constants);
  PassState* state() const { return reinterpret_cast<PassState*>(state_.get()); }

  Device& device_;
  Workspace workspace_;
  Memory state_;
  Memory result_;
};

}  // namespace mini::audit
