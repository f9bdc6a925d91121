#include "core/device/device.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {

std::string ConvShape::str() const {
  const bool flat = in[0] == 1 && kernel[0] == 1 && pad[0] == 0;
  const auto axes = [&](const Axes& a) {
    return flat ? cat(a[1], 'x', a[2]) : cat(a[0], 'x', a[1], 'x', a[2]);
  };
  return cat("batch ", batch, ", ", in_channels, 'x', axes(in), " to ", out_channels, 'x',
             axes(out), ", kernel ", axes(kernel), ", stride ", axes(stride), ", pad ", axes(pad),
             ", dilation ", axes(dilation), ", ", counted(groups, "group"));
}

Memory Device::allocate(int64_t bytes) {
  std::byte* data = bytes <= allowance() ? obtain(bytes) : nullptr;
  if (data == nullptr) {
    throw Error(
        {.code = Code::out_of_memory,
         .message =
             cat("cannot allocate ", byte_size(static_cast<double>(bytes)), " on ", name(),
                 ", which has ",
                 byte_size(static_cast<double>(std::min(free_bytes(), allowance()))), " free"),
         .help = "lower batch_size and raise iter_size, or stop other programs that use the device",
         .value = static_cast<double>(bytes)});
  }
  const std::lock_guard lock(mutex_);
  allocations_[data] = bytes;
  peak_ = std::max(peak_, used_ += bytes);
  return {data, [this](std::byte* old) {
            const std::lock_guard held(mutex_);
            used_ -= allocations_.extract(old).mapped();
            release(old);
          }};
}

bool Device::holds(const void* data, int64_t bytes) const {
  const auto* start = static_cast<const std::byte*>(data);
  const std::lock_guard lock(mutex_);
  auto owner = allocations_.upper_bound(start);
  if (owner == allocations_.begin()) return false;
  --owner;
  return start + bytes <= owner->first + owner->second;
}

GpuBackend& gpu_backend() {
  static GpuBackend backend{[]() -> int {
    throw Error(
        {.code = Code::no_device,
         .message = "this build of minitrain has no GPU support",
         .help = "install the CUDA toolkit and cuDNN 9 and build again, or pass --device cpu"});
  }};
  return backend;
}

}  // namespace mini
