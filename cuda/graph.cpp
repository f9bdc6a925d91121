// One stream captures a graph of any shape: before each step, the nodes that the next launch will
// depend on are set to the tails of the steps that it must follow.
#include "cuda/graph.h"

#include <algorithm>
#include <utility>

namespace mini::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

class Capture {
 public:
  explicit Capture(cudaStream_t stream) : stream_(stream) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    cudaGraph_t abandoned = nullptr;
    if (stream_ != nullptr && cudaStreamEndCapture(stream_, &abandoned) == cudaSuccess)
      cudaGraphDestroy(abandoned);
    cudaGetLastError();
  }

  void continue_from(Nodes nodes) {
    std::sort(nodes.begin(), nodes.end());
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
#if CUDART_VERSION >= 13000
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies));
#else
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nodes.size(),
                                              cudaStreamSetCaptureDependencies));
#endif
  }

  Nodes tails() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    size_t count = 0;
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData* edges = nullptr;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count));
#else
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &count));
#endif
    if (status != cudaStreamCaptureStatusActive) fail(cudaErrorStreamCaptureInvalidated);
    return {nodes, nodes + count};
  }

  OwnedGraph finish() {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph));
    return OwnedGraph(graph);
  }

 private:
  cudaStream_t stream_;
};

class CudaGraph : public Graph {
 public:
  CudaGraph(const OwnedGraph& graph, cudaStream_t stream) : stream_(stream) {
    cudaGraphExec_t exec = nullptr;
    check(cudaGraphInstantiate(&exec, graph.get(), 0));
    exec_.reset(exec);
    check(cudaGraphUpload(exec, stream));
  }

  void launch() override { check(cudaGraphLaunch(exec_.get(), stream_)); }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> exec_;
};

}  // namespace

std::unique_ptr<Graph> capture(cudaStream_t stream, const std::vector<std::vector<int>>& after,
                               const std::function<void(int)>& enqueue) {
  Capture capture(stream);
  std::vector<Nodes> tails;
  Nodes all;
  for (const std::vector<int>& earlier : after) {
    Nodes start;
    for (const int step : earlier)
      start.insert(start.end(), tails[step].begin(), tails[step].end());
    capture.continue_from(start);
    enqueue(static_cast<int>(tails.size()));
    tails.push_back(capture.tails());
    all.insert(all.end(), tails.back().begin(), tails.back().end());
  }
  capture.continue_from(all);  // a capture must end with every branch joined
  return std::make_unique<CudaGraph>(capture.finish(), stream);
}

}  // namespace mini::cuda
