// One stream captures a graph of any shape: before each step, the nodes that the next launch will
// depend on are set to the tails of the steps that it must follow.
#include "cuda/graph.h"

#include <algorithm>
#include <utility>

#include "cuda/kernels.h"

// CUDA 13 gave the calls about edges one more argument.
#if CUDART_VERSION >= 13000
#define MINI_EDGES(data) data,
#else
#define MINI_EDGES(data)
#endif

namespace mini::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
void continue_from(cudaStream_t stream, Nodes nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), MINI_EDGES(nullptr) nodes.size(),
                                            cudaStreamSetCaptureDependencies));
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

template <class Query>
Nodes neighbours(Query query, cudaGraphNode_t node) {
  size_t count = 0;
  check(query(node, nullptr, MINI_EDGES(nullptr) & count));
  Nodes nodes(count);
  if (count > 0) check(query(node, nodes.data(), MINI_EDGES(nullptr) & count));
  return nodes;
}

cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type));
  return type;
}

// Most of the libraries' calls first clear a few counters. Between two kernels, such a node costs
// several microseconds more than a kernel that does the same.
void fill_by_kernels(const OwnedGraph& graph) {
  constexpr size_t kMostBytes = 1 << 16;  // the driver has its own kernel for large ones
  const Nodes nodes = nodes_of(graph);
  // CUDA removes no node from a graph that allocates.
  if (std::ranges::count(nodes, cudaGraphNodeTypeMemAlloc, type_of) > 0) return;
  for (cudaGraphNode_t node : nodes) {
    if (type_of(node) != cudaGraphNodeTypeMemset) continue;
    cudaMemsetParams set{};
    check(cudaGraphMemsetNodeGetParams(node, &set));
    const size_t bytes = set.width * set.elementSize;
    if (set.value != 0 || set.height != 1 || bytes == 0 || bytes > kMostBytes ||
        (reinterpret_cast<uintptr_t>(set.dst) | bytes) % 4 != 0)
      continue;
    cudaGraphNode_t kernel = add_clearing(graph.get(), set.dst, static_cast<int>(bytes / 4));
    for (cudaGraphNode_t before : neighbours(cudaGraphNodeGetDependencies, node))
      check(cudaGraphAddDependencies(graph.get(), &before, &kernel, MINI_EDGES(nullptr) 1));
    for (cudaGraphNode_t after : neighbours(cudaGraphNodeGetDependentNodes, node))
      check(cudaGraphAddDependencies(graph.get(), &kernel, &after, MINI_EDGES(nullptr) 1));
    check(cudaGraphDestroyNode(node));
  }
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
  const OwnedGraph graph = capture.finish();
  fill_by_kernels(graph);
  return instantiate(graph, stream);
}

}  // namespace mini::cuda
