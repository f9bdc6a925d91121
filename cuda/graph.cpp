// One stream captures a graph of any shape: before each step, the nodes that the next launch will
// depend on are set to the tails of the steps that it must follow.
#include "cuda/graph.h"

#include <algorithm>
#include <utility>

namespace mini::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
void continue_from(cudaStream_t stream, Nodes nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
#if CUDART_VERSION >= 13000
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies));
#else
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(),
                                            cudaStreamSetCaptureDependencies));
#endif
}

Nodes tails_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count));
#else
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count));
#endif
  if (status != cudaStreamCaptureStatusActive) fail(cudaErrorStreamCaptureInvalidated);
  return {nodes, nodes + count};
}

class CudaGraph : public Graph {
 public:
  CudaGraph(const OwnedGraph& graph, cudaStream_t stream)
      : stream_(stream), empty_(nodes_of(graph).empty()) {
    cudaGraphExec_t exec = nullptr;
    check(cudaGraphInstantiate(&exec, graph.get(), 0));
    exec_.reset(exec);
    check(cudaGraphUpload(exec, stream));
  }

  void launch() override { check(cudaGraphLaunch(exec_.get(), stream_)); }
  bool empty() const override { return empty_; }

 private:
  cudaStream_t stream_;
  bool empty_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> exec_;
};

}  // namespace

Capture::Capture(cudaStream_t stream, cudaStreamCaptureMode mode) : stream_(stream) {
  check(cudaStreamBeginCapture(stream, mode));
}

Capture::~Capture() {
  cudaGraph_t abandoned = nullptr;
  if (stream_ != nullptr && cudaStreamEndCapture(stream_, &abandoned) == cudaSuccess)
    cudaGraphDestroy(abandoned);
  cudaGetLastError();
}

OwnedGraph Capture::finish() {
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph));
  return OwnedGraph(graph);
}

std::vector<cudaGraphNode_t> nodes_of(const OwnedGraph& graph) {
  size_t count = 0;
  check(cudaGraphGetNodes(graph.get(), nullptr, &count));
  Nodes nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph.get(), nodes.data(), &count));
  return nodes;
}

std::unique_ptr<Graph> instantiate(const OwnedGraph& graph, cudaStream_t stream) {
  return std::make_unique<CudaGraph>(graph, stream);
}

std::unique_ptr<Graph> capture(cudaStream_t stream, const std::vector<std::vector<int>>& after,
                               const std::function<void(int)>& enqueue) {
  Capture capture(stream, cudaStreamCaptureModeThreadLocal);
  std::vector<Nodes> tails;
  Nodes all;
  for (const std::vector<int>& earlier : after) {
    Nodes start;
    for (const int step : earlier)
      start.insert(start.end(), tails[step].begin(), tails[step].end());
    continue_from(stream, start);
    enqueue(static_cast<int>(tails.size()));
    tails.push_back(tails_of(stream));
    all.insert(all.end(), tails.back().begin(), tails.back().end());
  }
  continue_from(stream, all);  // a capture must end with every branch joined
  return instantiate(capture.finish(), stream);
}

}  // namespace mini::cuda
