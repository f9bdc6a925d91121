#include "core/base/exponential.h"
#include "cuda/kernels.h"
#include "cuda/launchers.cuh"

namespace mini::cuda {
namespace {

template <class T, int N>
struct FinishRows {
  View<T, 2> rows;
  View<const T, 1> bias;
  bool has_bias;
  bool relu;
  View<T, 2> gelu;
  bool has_gelu;

  __device__ void operator()(int64_t row, int64_t pack) const {
    Pack<N> x = rows.template load<N>(row, pack * N);
    if (has_bias) x = x + bias.template load<N>(pack * N);
    for (int k = 0; k < N; ++k) x[k] = relu ? rectify(x[k]) : x[k];
    rows.store(x, row, pack * N);
    if (!has_gelu) return;
    for (int k = 0; k < N; ++k) x[k] = tanh_gelu(x[k]);
    gelu.store(x, row, pack * N);
  }
};

template <int N>
struct ScatterAtomically {
  View<float, 2> out;
  View<const float, 1> indices;
  View<const Real, 2> rows;

  __device__ void operator()(int64_t i, int64_t pack) const {
    const Pack<N> x = rows.load<N>(i, pack * N);
    float* place = out(indices(i), pack * N).address();
    if (place == nullptr) return;
#if __CUDA_ARCH__ >= 900
    if constexpr (N == 4)
      atomicAdd(reinterpret_cast<float4*>(place), {x[0], x[1], x[2], x[3]});
    else
#endif
      for (int k = 0; k < N; ++k) atomicAdd(place + k, x[k]);
  }
};

// Each warp owns the rows whose number is its own modulo the warps. It looks through the indices 32
// at a time, and adds the rows that are its own in order.
__global__ void scatter_in_order(View<float, 2> out, View<const float, 1> indices,
                                 View<const Real, 2> rows) {
  const int lane = threadIdx.x % kWarp;
  const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / kWarp;
  const unsigned warps = gridDim.x * blockDim.x / kWarp;
  for (int64_t first = 0; first < indices.dim(0); first += kWarp) {
    const bool present = first + lane < indices.dim(0);
    const float index = present ? indices(first + lane) : 0;
    unsigned mine = __ballot_sync(~0U, present && __float2uint_rz(index) % warps == warp);
    for (; mine != 0; mine &= mine - 1) {
      const int source = __ffs(mine) - 1;
      const float row = __shfl_sync(~0U, index, source);
      for (int64_t column = lane; column < out.dim(1); column += kWarp)
        out(row, column) += rows(first + source, column);
    }
  }
}

__global__ void clear_words(uint32_t* words, int count) {
  if (const int i = blockIdx.x * kBlock + threadIdx.x; i < count) words[i] = 0;
}

}  // namespace

cudaGraphNode_t add_clearing(cudaGraph_t graph, void* words, int count) {
  void* arguments[] = {&words, &count};
  const cudaKernelNodeParams launch{reinterpret_cast<void*>(clear_words),
                                    static_cast<unsigned>(ceil_div(count, kBlock)), kBlock, 0,
                                    arguments};
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
  return node;
}

void finish_rows(const Tensor& rows, const Tensor& bias, bool relu, const Tensor& gelu, Run& run) {
  with_packs(rows.type(), rows.dim(1), [&]<class T, int N>() {
    const FinishRows<T, N> kernel{rows,
                                  bias ? View<const T, 1>(bias) : View<const T, 1>(),
                                  static_cast<bool>(bias),
                                  relu,
                                  gelu ? gelu : rows,
                                  static_cast<bool>(gelu)};
    for_each<2>({rows.dim(0), rows.dim(1) / N}, kernel, run);
  });
}

void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows, bool ordered,
                 Run& run) {
  const auto stream = static_cast<cudaStream_t>(run.stream());
  check(cudaMemsetAsync(out.raw(), 0, out.format().bytes(), stream));
  if (!ordered) {
    return with_packs(Type::f32, rows.dim(1), [&]<class T, int N>() {
      for_each<2>({rows.dim(0), rows.dim(1) / N}, ScatterAtomically<N>{out, indices, rows}, run);
    });
  }
  const auto blocks =
      static_cast<unsigned>(std::min<int64_t>(ceil_div(out.dim(0) * kWarp, kBlock), 512));
  scatter_in_order<<<blocks, kBlock, 0, stream>>>(out, indices, rows);
  check(cudaGetLastError());
}

}  // namespace mini::cuda
