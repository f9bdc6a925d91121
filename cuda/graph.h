#pragma once

#include "core/device/device.h"
#include "cuda/status.h"

namespace mini::cuda {

using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

// While it lives, the stream's work is recorded and not run.
class Capture {
 public:
  Capture(cudaStream_t stream, cudaStreamCaptureMode mode);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  OwnedGraph finish();

 private:
  cudaStream_t stream_;
};

std::vector<cudaGraphNode_t> nodes_of(const OwnedGraph& graph);
std::unique_ptr<Graph> instantiate(const OwnedGraph& graph, cudaStream_t stream);

// See Device::capture().
std::unique_ptr<Graph> capture(cudaStream_t stream, const std::vector<std::vector<int>>& after,
                               const std::function<void(int)>& enqueue);

}  // namespace mini::cuda
