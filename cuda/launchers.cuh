// for_each and reduce on a GPU.
#pragma once

#include <algorithm>

#include "core/net/kernel.h"
#include "cuda/status.h"

namespace mini::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

// Division of a number below 2^31 by a multiplication and a shift.
struct Divisor {
  uint32_t multiplier = 0;
  uint32_t shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t d) {
    if (d > INT32_MAX) return;
    while ((int64_t{1} << shift) < d) ++shift;
    multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1);
  }

  __device__ uint32_t divide(uint32_t n) const { return (__umulhi(n, multiplier) + n) >> shift; }
};

template <int Rank>
struct Grid {
  int64_t total;
  int64_t dims[Rank];
  Divisor divisors[Rank];

  explicit Grid(const Shape& shape) : total(shape.count()) {
    for (int axis = 0; axis < Rank; ++axis) divisors[axis] = Divisor(dims[axis] = shape[axis]);
  }

  __device__ void unravel(int64_t i, int64_t (&at)[Rank]) const {
    if (total > INT32_MAX) {
#pragma unroll
      for (int axis = Rank - 1; axis > 0; i /= dims[axis--]) at[axis] = i % dims[axis];
      at[0] = i;
      return;
    }
    auto rest = static_cast<uint32_t>(i);
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) {
      const uint32_t above = divisors[axis].divide(rest);
      at[axis] = rest - above * static_cast<uint32_t>(dims[axis]);
      rest = above;
    }
    at[0] = rest;
  }
};

// From Hopper on, a built-in kernel gets ready while the one before it still runs, and waits here.
__device__ inline void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class... Arguments>
void launch(void (*function)(Arguments...), cudaLaunchConfig_t config,
            const std::type_identity_t<Arguments>&... arguments) {
  cudaFuncAttributes compiled{};
#if MINI_BUILT_IN
  check(cudaFuncGetAttributes(&compiled, function));
#endif
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = compiled.ptxVersion >= 90 ? 1U : 0U;
  cudaLaunchKernelEx(&config, function, arguments...);
  check(cudaGetLastError());
}

template <class... Arguments>
void launch(void (*function)(Arguments...), dim3 grid, Run& run,
            const std::type_identity_t<Arguments>&... arguments) {
  launch(function, {grid, kBlock, 0, static_cast<cudaStream_t>(run.stream())}, arguments...);
}

// A miss is noted in a register and reported when the thread ends. Reporting on the spot costs
// memory-bound kernels 5 to 15%.
template <class Kernel, int Rank>
__global__ void __launch_bounds__(kBlock)
    for_each_kernel(Kernel kernel, Grid<Rank> grid, uint64_t* miss_slot) {
  take_turn();
  const int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (i >= grid.total) return;
  uint64_t miss = kNoFault;
  detail::report_to(kernel, &miss);
  int64_t at[Rank];
  grid.unravel(i, at);
  detail::call(kernel, at);
  if (miss != kNoFault) atomic_min(miss_slot, miss);
}

template <int Rank, class Kernel>
void for_each(const Shape& shape, const Kernel& kernel, Run& run) {
  const auto blocks = static_cast<unsigned>(ceil_div(shape.count(), kBlock));
  launch(for_each_kernel<Kernel, Rank>, blocks, run, kernel, Grid<Rank>(shape), run.miss_slot());
}

// A block takes `across` outputs with `along` threads for each, and `splits` blocks share the
// terms. All follow from the two sizes, and nothing from the card.
struct Tree {
  int64_t outputs;
  int64_t terms;
  bool outputs_adjacent;
  int across;
  int along;
  int splits;

  Tree(int64_t output_count, int64_t term_count, Adjacent adjacent, int widest, int most_blocks)
      : outputs(output_count), terms(term_count), outputs_adjacent(adjacent == Adjacent::outputs) {
    constexpr int64_t kTermsForAThread = 8;
    const int64_t useful = std::clamp<int64_t>(ceil_div(terms, 2), 1, kBlock);
    if (outputs_adjacent) {
      across = static_cast<int>(
          ceil_div(outputs, ceil_div(outputs, std::max<int64_t>(widest, kBlock / useful))));
      along = kBlock / across;
    } else {
      for (along = 1; along < useful;) along *= 2;
      across = kBlock / along;
    }
    const int64_t wanted =
        terms <= 4 * kTermsForAThread * along ? 1 : ceil_div(terms, along * kTermsForAThread);
    splits =
        static_cast<int>(std::clamp<int64_t>(most_blocks / ceil_div(outputs, across), 1, wanted));
  }

  dim3 grid() const {
    return {static_cast<unsigned>(ceil_div(outputs, across)), static_cast<unsigned>(splits)};
  }
};

// A thread that adds up a float or two mostly waits for memory. More such threads gain more than
// the registers that they cost: up to a third, in the built-in losses.
#if MINI_BUILT_IN
template <class Total>
constexpr int kLeastBlocks = sizeof(Total) <= 8 && alignof(Total) <= 4 ? 5 : 2;
#else
template <class Total>
constexpr int kLeastBlocks = 2;
#endif

// With several splits this runs twice: first over the terms, then `Gathering` the splits' totals.
template <bool Gathering, class Kernel, class Total>
__global__ void __launch_bounds__(kBlock, kLeastBlocks<Total>)
    reduce_kernel(Kernel kernel, Tree tree, Total* partials, uint64_t* miss_slot) {
  __shared__ __align__(16) unsigned char storage[kBlock * sizeof(Total)];
  Total* totals = reinterpret_cast<Total*>(storage);
  take_turn();
  uint64_t miss = kNoFault;
  detail::report_to(kernel, &miss);

  const int t = threadIdx.x;
  const int lane = tree.outputs_adjacent ? t / tree.across : t % tree.along;
  const int gap = tree.outputs_adjacent ? tree.across : 1;
  const int64_t output = int64_t{blockIdx.x} * tree.across +
                         (tree.outputs_adjacent ? t % tree.across : t / tree.along);
  const bool active = output < tree.outputs && lane < tree.along;

  Total total{};
  if (active) {
    const int64_t stride = int64_t{tree.splits} * tree.along;
#pragma unroll(sizeof(Total) > 32 ? 1 : 2)
    for (int64_t i = int64_t{blockIdx.y} * tree.along + lane; i < tree.terms; i += stride) {
      if constexpr (Gathering) {
        total = total + partials[i * tree.outputs + output];
      } else {
        total = total + kernel(output, i);
      }
    }
  }
  for (int width = tree.along; width > 1;) {
    const int half = (width + 1) / 2;
    if (lane >= half && lane < width) totals[t] = total;
    !tree.outputs_adjacent&& width <= kWarp ? __syncwarp() : __syncthreads();
    if (lane + half < width) total = total + totals[t + half * gap];
    width = half;
  }
  if (active && lane == 0) {
    if (tree.splits == 1) {
      kernel.finish(output, total);
    } else {
      partials[blockIdx.y * tree.outputs + output] = total;
    }
  }
  if (miss != kNoFault) atomic_min(miss_slot, miss);
}

template <class Kernel>
void reduce(int64_t outputs, int64_t terms, const Kernel& kernel, Adjacent adjacent, Run& run) {
  using Total = detail::TotalOf<Kernel>;
  // About one wave of an H100's 132 multiprocessors, which hold fewer blocks with large totals.
  const Tree tree(outputs, terms, adjacent, kWarp, sizeof(Total) > 32 ? 264 : 1056);
  Total* partials = nullptr;
  if (tree.splits > 1)
    partials =
        static_cast<Total*>(run.temporary({tree.splits, outputs, sizeof(Total)}, Type::u8).raw());
  launch(reduce_kernel<false, Kernel, Total>, tree.grid(), run, kernel, tree, partials,
         run.miss_slot());
  if (tree.splits == 1) return;
  const Tree top(outputs, tree.splits, Adjacent::outputs, 2, 1);
  launch(reduce_kernel<true, Kernel, Total>, top.grid(), run, kernel, top, partials,
         run.miss_slot());
}

// Each file that registers a layer has its own, so that launching it tries that file's binary.
namespace {

__global__ void empty_kernel() {}

[[maybe_unused]] int try_launch() {
  empty_kernel<<<1, 1>>>();
  return cudaGetLastError();
}

}  // namespace
}  // namespace mini::cuda
