// CUDA's statuses as errors, and owners for its handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace mini::cuda {

[[noreturn]] void fail(cudaError_t status);

inline void check(cudaError_t status) {
  if (status != cudaSuccess) fail(status);
}

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

OwnedStream make_stream();
OwnedEvent make_event(unsigned flags);

}  // namespace mini::cuda
