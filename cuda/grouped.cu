// A warp takes 16 channels of the result from the K times 16 of their slab, as a dense product
// whose weights are zero between groups. A block copies tiles of pixels to shared memory, one by
// one.
#include "core/formula/kernel.h"
#include "cuda/grouped.h"
#include "cuda/launchers.cuh"

namespace mini::cuda {
namespace {

using Result = Convolution::Result;

// Of a tile with its border. Its pixels are 16 bytes apart, so that they lie in different banks.
constexpr int kSide = 16;
MINI_KERNEL constexpr int warps_for(int k) { return k == 3 ? 3 : 4; }
MINI_KERNEL constexpr int pixel_bytes(int k) { return 32 * warps_for(k) + 16; }
MINI_KERNEL constexpr int rows_bytes(int k, int rows) {
  return rows * (kSide + 1) * pixel_bytes(k);
}

struct Image {
  void* data;
  int height, width;
};

// A position is a pixel of the convolution's y, in either direction.
struct Tiling {
  Image from, to;  // for the weights' gradient, x and y
  int channels, group;
  int step;  // of `from`, for each position
  bool transposed;
  int height, width;  // of a tile, in positions
  int down, across, tiles;
  Divisor by_width, by_group;
};

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define MINI_AMPERE(...) asm volatile(__VA_ARGS__)
#else
#define MINI_AMPERE(...) static_cast<void>(0)  // never launched: see is_compiled()
#endif

// Four matrices of 8x8. Lanes 0 to 15 point at the left halves of 16 rows, and the others at the
// right halves.
template <bool kTransposed>
__device__ uint4 load_matrices(uint32_t at) {
  uint4 m{};
  if constexpr (kTransposed) {
    MINI_AMPERE("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                : "r"(at));
  } else {
    MINI_AMPERE("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                : "r"(at));
  }
  return m;
}

// c += a b, for a of 16x16 and b of 16x8.
template <class T>
__device__ void add_product(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
#define MINI_MMA(type)                                                               \
  MINI_AMPERE("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
              ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
              : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
              : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Bf16>) {
    MINI_MMA("bf16");
  } else {
    MINI_MMA("f16");
  }
}

// What one thread knows of its block's work.
template <int K>
struct Walk {
  const Tiling& t;
  int lane = threadIdx.x % kWarp;
  int own = (blockIdx.x * warps_for(K) + threadIdx.x / kWarp) * 16;  // the warp's first channel
  int slab = own / (16 * K) * (16 * K);
  // A row starts in the bank where the last one's positions end.
  int row_bytes = kSide * pixel_bytes(K) + t.width * pixel_bytes(K) % 128;
  int sample = 0, top = 0, left = 0;

  __device__ void go_to(int tile) {
    sample = tile / (t.down * t.across);
    top = tile / t.across % t.down * t.height;
    left = tile % t.across * t.width;
  }

  // Starts to copy the tile's pixels and so many around them. All else in those rows is zero.
  __device__ void stage(uint32_t to, const Image& image, int step, int border) const {
    const int column = threadIdx.x / (2 * warps_for(K));
    const int pack = threadIdx.x % (2 * warps_for(K));
    const int channel = blockIdx.x * 16 * warps_for(K) + 8 * pack;
    const int x = left * step - border + column;
    const bool used = column <= (t.width - 1) * step + 2 * border && x >= 0 && x < image.width &&
                      channel < t.channels;
    for (int row = threadIdx.y; row <= (t.height - 1) * step + 2 * border; row += blockDim.y) {
      const int y = top * step - border + row;
      const bool real = used && y >= 0 && y < image.height;
      [[maybe_unused]] const int at =
          real ? ((sample * image.height + y) * image.width + x) * t.channels + channel : 0;
      MINI_AMPERE("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                  :
                  : "r"(to + row * row_bytes + column * pixel_bytes(K) + 16 * pack),
                    "l"(static_cast<const uint16_t*>(image.data) + at), "r"(real ? 16 : 0));
    }
  }

  __device__ static void wait() {
    MINI_AMPERE("cp.async.wait_all;" : : : "memory");
    __syncthreads();
  }

  // The row and column that this lane points at, among the 16 positions from `first`.
  __device__ int2 position(int first) const {
    const int row = t.by_width.divide(first + lane % 16);
    return {row, first + lane % 16 - row * t.width};
  }

  __device__ uint32_t offset(int2 at, int step, int channel) const {
    return at.x >= t.height ? 0
                            : step * (at.x * row_bytes + at.y * pixel_bytes(K)) +
                                  2 * (channel % (16 * warps_for(K))) + lane / 16 * 16;
  }

  // Among the weights, or -1 between groups.
  __device__ int weight(int out, int tap, int in) const {
    const int within = in - t.by_group.divide(out) * t.group;
    return out < t.channels && within >= 0 && within < t.group ? (out * 9 + tap) * t.group + within
                                                               : -1;
  }
};

extern __shared__ uint4 shared[];

// With kUp of 2, this is the bottom's gradient for a stride of 2: a position gives four pixels,
// each from the taps of its own parity. A lane's results are four neighbouring channels of two
// pixels.
template <class T, int K, int kUp>
__global__ void __launch_bounds__(kWarp* warps_for(K), K == 1 ? 5 : 4)
    convolve_groups(Tiling t, const T* weights, char* sums, char* squares) {
  Walk<K> walk{t};
  const int quad = walk.lane / 4;
  const int channel = walk.own + walk.lane % 4 * 4;
  const auto tile = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  take_turn();
  walk.go_to(blockIdx.y);
  walk.stage(tile, t.from, t.step, 1);

  uint32_t w[9][2 * K][2];
#pragma unroll
  for (int i = 0; i < 36 * K; ++i) {
    const int tap = i % 9, eight = i / 18, n = i / 9 % 2;
    const int at = t.transposed
                       ? walk.weight(walk.slab + 8 * eight + quad, 8 - tap, channel + 2 * n)
                       : walk.weight(walk.own + quad / 2 * 4 + quad % 2 + 2 * n, tap,
                                     walk.slab + 8 * eight + walk.lane % 4 * 2);
    w[tap][eight][n] = at < 0 ? 0 : __ldg(reinterpret_cast<const uint32_t*>(weights + at));
  }
#pragma unroll
  for (int i = 0; i < 36 * K && t.transposed; ++i)
    MINI_AMPERE("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;"
                : "+r"(w[i % 9][i / 18][i / 9 % 2]));

  Pack<4> moments[2];
  for (int next = blockIdx.y + gridDim.y;; next += gridDim.y) {
    walk.wait();
    for (int first = 0; first < t.height * t.width && walk.own < t.channels; first += 16) {
      const int2 at = walk.position(first);
      const uint32_t pixel = tile + walk.offset(at, t.step, walk.slab);
#pragma unroll
      for (int phase = 0; phase < kUp * kUp; ++phase) {
        float c[2][4] = {};
#pragma unroll
        for (int i = 0; i < 9 * K; ++i) {
          const int tap = i / K, k = i % K;
          const int v = tap / 3 + phase / kUp + kUp - 1, h = tap % 3 + phase % kUp + kUp - 1;
          if (v % kUp != 0 || h % kUp != 0) continue;
          const uint4 a = load_matrices<false>(pixel + v / kUp * walk.row_bytes +
                                               h / kUp * pixel_bytes(K) + 32 * k);
          for (int n = 0; n < 2; ++n)
            add_product<T>(c[n], a, w[tap][2 * k][n], w[tap][2 * k + 1][n]);
        }
        const int y = (walk.top + at.x) * kUp + phase / kUp;
        const int x = (walk.left + at.y) * kUp + phase % kUp;
        const bool real = at.x < t.height && y < t.to.height && x < t.to.width;
        const int mine =
            real ? ((walk.sample * t.to.height + y) * t.to.width + x) * t.channels : -1;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int row = __shfl_sync(~0U, mine, quad + 8 * half);
          if (row < 0 || channel >= t.channels) continue;
          const Pack<4> four = {
              {c[0][2 * half], c[0][2 * half + 1], c[1][2 * half], c[1][2 * half + 1]}};
          detail::store_lanes(static_cast<T*>(t.to.data) + row + channel, four);
          for (int j = 0; j < 4 && kUp == 1 && sums != nullptr; ++j) {
            const float stored = T(four[j]);
            moments[0][j] += stored;
            moments[1][j] += stored * stored;
          }
        }
      }
    }
    if (next >= t.tiles) break;
    __syncthreads();
    walk.go_to(next);
    walk.stage(tile, t.from, t.step, 1);
  }

#pragma unroll
  for (int i = 0; i < 2 && sums != nullptr; ++i) {
    for (int j = 0; j < 12; ++j)
      moments[i][j % 4] += __shfl_xor_sync(~0U, moments[i][j % 4], 4 << j / 4);
    char* parts = i == 0 ? sums : squares;
    if (channel + quad + blockIdx.y == 0) *reinterpret_cast<int64_t*>(parts) = gridDim.y;
    if (quad == 0 && channel < t.channels)
      detail::store_lanes(
          reinterpret_cast<float*>(parts + kPartialsHeader) + blockIdx.y * t.channels + channel,
          moments[i]);
  }
}

// Each block's part of the weights' gradient. threadIdx.y is the row of taps.
template <class T, int K>
__global__ void __launch_bounds__(3 * kWarp * warps_for(K), 2)
    weigh_groups(Tiling t, float* parts) {
  Walk<K> walk{t};
  const auto x = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  const uint32_t dy = x + rows_bytes(K, kSide);
  float c[3 * K][2][4] = {};
  take_turn();
  for (int tile = blockIdx.y; tile < t.tiles; tile += gridDim.y) {
    walk.go_to(tile);
    walk.stage(x, t.from, t.step, 1);
    walk.stage(dy, t.to, 1, 0);
    walk.wait();
    for (int first = 0; first < t.height * t.width && walk.own < t.channels; first += 16) {
      const int2 at = walk.position(first);
      const int2 zeros = {0, kSide - 1};
      const uint4 a =
          load_matrices<true>(dy + walk.offset(at.x < t.height ? at : zeros, 1, walk.own));
      const uint32_t pixel = x + walk.offset(at, t.step, walk.slab) + threadIdx.y * walk.row_bytes;
#pragma unroll
      for (int i = 0; i < 3 * K; ++i) {
        const uint4 b = load_matrices<true>(pixel + i / K * pixel_bytes(K) + i % K * 32);
        add_product<T>(c[i][0], {a.x, a.z, a.y, a.w}, b.x, b.y);
        add_product<T>(c[i][1], {a.x, a.z, a.y, a.w}, b.z, b.w);
      }
    }
    __syncthreads();
  }
  parts += blockIdx.y * t.channels * 9 * t.group;
#pragma unroll
  for (int j = 0; j < 12 * K; ++j) {
    const int i = j / 4, n = j / 2 % 2, half = j % 2;
    const int at = walk.weight(walk.own + walk.lane / 4 + 8 * half, 3 * threadIdx.y + i / K,
                               walk.slab + i % K * 16 + 8 * n + walk.lane % 4 * 2);
    if (at >= 0)
      *reinterpret_cast<float2*>(parts + at) = {c[i][n][2 * half], c[i][n][2 * half + 1]};
  }
}

template <class T>
__global__ void add_parts(const float* all, int parts, int count, T* out) {
  take_turn();
  const int i = blockIdx.x * kBlock + threadIdx.x;
  if (i >= count) return;
  float total = 0;
#pragma unroll 16
  for (int part = 0; part < parts; ++part) total += all[part * count + i];
  out[i] = T(total);
}

Tiling tiling_of(const Convolution& c) {
  const ConvShape& s = c.shape;
  const auto image = [](const ConvShape::Axes& axes) {
    return Image{nullptr, static_cast<int>(axes[1]), static_cast<int>(axes[2])};
  };
  const bool transposed = c.result == Result::x;
  Tiling t{image(transposed ? s.out : s.in),
           image(transposed ? s.in : s.out),
           static_cast<int>(s.in_channels),
           static_cast<int>(s.in_channels / s.groups),
           transposed ? 1 : static_cast<int>(s.stride[1]),
           transposed};
  const int most = (kSide - 3) / t.step + 1;
  t.down = static_cast<int>(ceil_div(s.out[1], most));
  t.across = static_cast<int>(ceil_div(s.out[2], most));
  t.height = static_cast<int>(ceil_div(s.out[1], t.down));
  t.width = static_cast<int>(ceil_div(s.out[2], t.across));
  t.tiles = static_cast<int>(s.batch) * t.down * t.across;
  t.by_width = Divisor(t.width);
  t.by_group = Divisor(t.group);
  return t;
}

template <class T, int K>
Algorithm algorithm_for(const Convolution& c, const cudaDeviceProp& card, cudaStream_t stream) {
  const Tiling tiling = tiling_of(c);
  // As many blocks as the card holds at once, all with the same number of tiles.
  const auto sized = [&](auto kernel, unsigned rows_of_warps, int bytes) {
    const dim3 block(kWarp * warps_for(K), rows_of_warps);
    int each = 0;
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, block.x * block.y, bytes));
    const int64_t across = ceil_div(tiling.channels, 16 * warps_for(K));
    const int64_t most = std::clamp<int64_t>(each * card.multiProcessorCount / across, 1,
                                             most_parts_of_a_call(tiling.channels));
    const dim3 grid(across, ceil_div(tiling.tiles, ceil_div(tiling.tiles, most)));
    return cudaLaunchConfig_t{grid, block, static_cast<size_t>(bytes), stream};
  };
  const auto with = [tiling](void* from, void* to) {
    Tiling t = tiling;
    t.from.data = from;
    t.to.data = to;
    return t;
  };

  if (c.result != Result::w) {
    const auto kernel =
        tiling.step < c.shape.stride[1] ? convolve_groups<T, K, 2> : convolve_groups<T, K, 1>;
    const cudaLaunchConfig_t config = sized(kernel, 1, rows_bytes(K, kSide));
    return {"grouped", 0, [=](const Operands& o, void* /*workspace*/) {
              launch(kernel, config, with(o.a, o.out), static_cast<const T*>(o.b),
                     static_cast<char*>(o.sums), static_cast<char*>(o.squares));
            }};
  }
  const cudaLaunchConfig_t config = sized(weigh_groups<T, K>, 3, rows_bytes(K, 2 * kSide - 2));
  const int count = tiling.channels * 9 * tiling.group;
  return {"grouped", int64_t{4} * config.gridDim.y * count,
          [=](const Operands& o, void* workspace) {
            auto* parts = static_cast<float*>(workspace);
            launch(weigh_groups<T, K>, config, with(o.b, o.a), parts);
            launch(add_parts<T>, {dim3(ceil_div(count, kBlock)), kBlock, 0, stream}, parts,
                   config.gridDim.y, count, static_cast<T*>(o.out));
          }};
}

template <class T>
Algorithm algorithm_in(const Convolution& c, const cudaDeviceProp& card, cudaStream_t stream) {
  const int slab = c.shape.slab();
  return (slab == 16   ? algorithm_for<T, 1>
          : slab == 32 ? algorithm_for<T, 2>
                       : algorithm_for<T, 3>)(c, card, stream);
}

// A build for an older card may run on a newer one, without the newer instructions.
bool is_compiled() {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, add_parts<Bf16>));
  return compiled.ptxVersion >= 80;
}

}  // namespace

void offer_grouped(Problem& problem, const Convolution& c, const cudaDeviceProp& card,
                   cudaStream_t stream) {
  if (!is_narrow(c.x.type()) || c.shape.slab() == 0) return;
  problem.candidates = [&c, &card, stream, library = problem.candidates](
                           bool fused, const std::shared_ptr<std::string>& refusals) {
    const Candidates rest = library(fused, refusals);
    if (fused != static_cast<bool>(c.squares) || !is_compiled()) return rest;
    const Algorithm own =
        (c.x.type() == Type::bf16 ? algorithm_in<Bf16> : algorithm_in<Fp16>)(c, card, stream);
    return Candidates{rest.count + 1, [=](int i) { return i == 0 ? own : rest.build(i - 1); },
                      [=](int i) { return i > 0 && rest.compiles(i - 1); }};
  };
}

}  // namespace mini::cuda
