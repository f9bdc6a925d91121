// The launchers that Run declares: each picks the device's loop for a kernel written once.
#pragma once

#include <concepts>

#include "core/device/cpu/loops.h"
#include "core/net/kernel.h"

#ifdef __CUDACC__
#include "cuda/launchers.cuh"
#endif

namespace mini {
namespace detail {

// A flat tensor of reals, whose type is tested at run time. All threads branch the same way, so one
// kernel serves every mix of types at the speed of memory.
struct AnyReals {
  static constexpr int kWidth = 8;

  std::byte* data = nullptr;
  Type type = Type::f32;

  AnyReals() = default;
  explicit AnyReals(const Tensor& tensor)
      : data(static_cast<std::byte*>(tensor.raw())), type(tensor.type()) {
    if (!is_narrow(type)) tensor.require_type(Type::f32);
  }

  template <int N>
  MINI_KERNEL Pack<N> load(int64_t i) const {
    return load_reals<N>(at(i), type);
  }

  template <int N>
  MINI_KERNEL void store(const Pack<N>& pack, int64_t i) const {
    store_reals(at(i), type, pack);
  }

  MINI_KERNEL std::byte* at(int64_t i) const { return data + i * (type == Type::f32 ? 4 : 2); }

  // Calls body.at<N>(i) over the run of Width elements with this number, or what is left of it.
  template <int Width = kWidth, class Body>
  MINI_KERNEL static void cover(const Body& body, int64_t run, int64_t count) {
    if ((run + 1) * Width <= count) return body.template at<Width>(run * Width);
    for (int64_t i = run * Width; i < count; ++i) body.template at<1>(i);
  }
};

template <class Function, size_t... I>
struct MapKernel {
  Function f;
  int64_t count;
  AnyReals out;
  AnyReals in[sizeof...(I) + 1];

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, count); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    [[maybe_unused]] const Pack<N> x[] = {in[I].template load<N>(first)..., {}};
    Pack<N> y;
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      if constexpr (std::is_invocable_v<Function, Offset, decltype(x[I][0])...>) {
        y[k] = f(Offset{first + k}, x[I][k]...);
      } else {
        y[k] = f(x[I][k]...);
      }
    }
    out.store(y, first);
  }
};

template <class Function, size_t... I>
MapKernel<Function, I...> map_kernel_for(std::index_sequence<I...>);

// Asked with floats, so that a generic function is never made to take terms.
template <class Function, class... Tensors>
constexpr bool gives_terms() {
  return requires(Function f) {
    { f(static_cast<float>(sizeof(Tensors))...) } -> std::same_as<Term>;
  };
}

// A kernel whose work items tell the audit which of them is running.
template <class Kernel, int Rank>
struct Watched {
  Kernel kernel;
  const Run* run;
  const int64_t* dims;

  MINI_KERNEL void begin([[maybe_unused]] const int64_t (&at)[Rank]) const {
#ifndef __CUDA_ARCH__
    int64_t item = 0;
    for (int axis = 0; axis < Rank; ++axis) item = item * dims[axis] + at[axis];
    run->begin_item(item);
#endif
  }
  template <class... Index>
  MINI_KERNEL auto operator()(Index... index) const {
    const int64_t at[] = {index...};
    begin(at);
    return kernel(index...);
  }
  template <class Total>
  MINI_KERNEL void finish(int64_t output, const Total& total) const {
    const int64_t at[] = {output, dims[1] - 1};
    begin(at);
    kernel.finish(output, total);
  }
};

}  // namespace detail

template <class Kernel>
void Run::for_each(const Shape& shape, Kernel kernel) {
  constexpr int kRank = detail::rank_of<Kernel>();
  require_rank(shape, kRank);
  if (shape.count() <= 0) return;
#ifdef __CUDACC__
  if (on_gpu()) {
    detail::require_reachable(*this, kernel);
    return cuda::for_each<kRank>(shape, kernel, *this);
  }
#endif
  if constexpr (detail::kWatchable) {
    if (begin_watch(shape, false)) {
      const detail::Watched<Kernel, kRank> watched{kernel, this, shape.dims().data()};
      cpu::for_each<kRank>(shape, watched, miss_slot());
      return end_watch();
    }
  }
  cpu::for_each<kRank>(shape, kernel, miss_slot());
}

template <class Kernel>
void Run::reduce(int64_t outputs, int64_t terms, Kernel kernel, Adjacent adjacent) {
  if (outputs <= 0) return;
#ifdef __CUDACC__
  if (on_gpu()) {
    detail::require_reachable(*this, kernel);
    return cuda::reduce(outputs, terms, kernel, adjacent, *this);
  }
#endif
  if constexpr (detail::kWatchable) {
    if (const Shape items{outputs, terms + 1}; begin_watch(items, true)) {
      const detail::Watched<Kernel, 2> watched{kernel, this, items.dims().data()};
      cpu::reduce(outputs, terms, watched, adjacent, miss_slot());
      return end_watch();
    }
  }
  cpu::reduce(outputs, terms, kernel, adjacent, miss_slot());
}

template <class Function, class... Tensors>
void Run::map(const Tensor& out, Function f, const Tensors&... in) {
  (out.require_like(in), ...);
  if constexpr (detail::gives_terms<Function, Tensors...>()) {
    write(out, f(Term(in)...));
  } else {
    using detail::AnyReals;
    using Kernel =
        decltype(detail::map_kernel_for<Function>(std::index_sequence_for<Tensors...>{}));
    (require_reachable(out.raw()), ..., require_reachable(in.raw()));
    for_each({ceil_div(out.count(), AnyReals::kWidth)},
             Kernel{f, out.count(), AnyReals(out), {AnyReals(in)...}});
  }
}

}  // namespace mini
