#include "core/base/exponential.h"
#include "core/formula/kernel.h"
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

// A block takes 64 channels, of every so-manieth run of 32 rows.
template <class T>
__global__ void sum_rows_in_parts(T* rows, const T* mask, int64_t count, int width, char* sums,
                                  char* squares) {
  __shared__ Pack<8> all[2][kBlock];
  const int channel = blockIdx.x * 64 + threadIdx.x % 8 * 8;
  Pack<8> moments[2];
  take_turn();
#pragma unroll 4
  for (int64_t row = blockIdx.y * 32 + threadIdx.x / 8; row < count && channel < width;
       row += gridDim.y * 32) {
    const int64_t at = row * width + channel;
    Pack<8> x = detail::load_lanes<8>(rows + at, true);
    if (mask != nullptr) {
      const Pack<8> test = detail::load_lanes<8>(mask + at, true);
      for (int k = 0; k < 8; ++k) x[k] = test[k] > 0 ? x[k] : 0;
      detail::store_lanes(rows + at, x);
    }
    moments[0] = moments[0] + x;
    moments[1] = moments[1] + x * x;
  }
  for (int i = 0; i < 2; ++i) all[i][threadIdx.x] = moments[i];
  __syncthreads();
  const int which = threadIdx.x / 64, own = threadIdx.x % 64;
  char* parts = which == 0 ? sums : which == 1 ? squares : nullptr;
  if (parts == nullptr || blockIdx.x * 64 + own >= width) return;
  float total = 0;
  for (int row = 0; row < 32; ++row) total += all[which][row * 8 + own / 8][own % 8];
  reinterpret_cast<float*>(parts + kPartialsHeader)[blockIdx.y * width + blockIdx.x * 64 + own] =
      total;
  if (blockIdx.x + blockIdx.y + own == 0) *reinterpret_cast<int64_t*>(parts) = gridDim.y;
}

__global__ void write_ones(int64_t* a, int64_t* b) {
  take_turn();
  *a = *(b != nullptr ? b : a) = 1;
}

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

void sum_rows(const Tensor& rows, const void* mask, void* sums, void* squares, Run& run) {
  const int64_t width = rows.dim(1);
  const dim3 grid(ceil_div(width, 64),
                  std::min(most_parts_of_a_call(width), ceil_div(rows.dim(0), 128)));
  with_type(rows.type(), [&]<class T>() {
    launch(sum_rows_in_parts<T>, grid, run, static_cast<T*>(rows.raw()),
           static_cast<const T*>(mask), rows.dim(0), width, static_cast<char*>(sums),
           static_cast<char*>(squares));
  });
}

void mark_one_part(void* sums, void* squares, cudaStream_t stream) {
  launch(write_ones, {1, 1, 0, stream}, static_cast<int64_t*>(sums),
         static_cast<int64_t*>(squares));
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
