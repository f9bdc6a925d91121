// What the launchers of both devices need to know about a kernel struct.
#pragma once

#include <type_traits>
#include <utility>

#include "core/net/run.h"
#include "core/tensor/view.h"

namespace mini::detail {

template <class Kernel>
using TotalOf = decltype(std::declval<const Kernel&>()(int64_t{}, int64_t{}));

// How many indices the kernel takes.
template <class Kernel, class... Indices>
constexpr int rank_of() {
  static_assert(sizeof...(Indices) < 6,
                "a kernel needs a const operator() of 1 to 6 int64_t indices");
  if constexpr (std::is_invocable_v<const Kernel&, Indices..., int64_t>) {
    return sizeof...(Indices) + 1;
  } else {
    return rank_of<Kernel, Indices..., int64_t>();
  }
}

template <class Kernel, int Rank, size_t... Axis>
MINI_KERNEL void call(const Kernel& kernel, const int64_t (&at)[Rank],
                      std::index_sequence<Axis...> /*axes*/) {
  kernel(at[Axis]...);
}

template <class Kernel, int Rank>
MINI_KERNEL void call(const Kernel& kernel, const int64_t (&at)[Rank]) {
  call(kernel, at, std::make_index_sequence<Rank>{});
}

template <class Visitor, class... Fields>
MINI_KERNEL void visit_all(const Visitor& visitor, Fields&... fields) {
  (visitor(fields), ...);
}

// Shows each field of an aggregate to the visitor. Its number of fields is the most pairs of empty
// braces that initialise it. Other kernels show nothing: their views still check, but report
// straight to device memory, which is slower.
template <class K, class Visitor>
MINI_KERNEL void visit_fields(K& k, const Visitor& v) {
  // clang-format off
#define MINI_FIELDS(...) { auto& [__VA_ARGS__] = k; visit_all(v, __VA_ARGS__); }
  if constexpr (!std::is_aggregate_v<K> || requires { K{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) {}
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g, h, i, j, l, m)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g, h, i, j, l)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g, h, i, j)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g, h, i)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g, h)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f, g)
  else if constexpr (requires { K{{}, {}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e, f)
  else if constexpr (requires { K{{}, {}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d, e)
  else if constexpr (requires { K{{}, {}, {}, {}}; }) MINI_FIELDS(a, b, c, d)
  else if constexpr (requires { K{{}, {}, {}}; }) MINI_FIELDS(a, b, c)
  else if constexpr (requires { K{{}, {}}; }) MINI_FIELDS(a, b)
  else if constexpr (!std::is_empty_v<K> && requires { K{{}}; }) MINI_FIELDS(a)
#undef MINI_FIELDS
  // clang-format on
}

// A field that holds views may pass the slot on to them.
struct PointViewsAt {
  uint64_t* slot;

  template <class Field>
  MINI_KERNEL void operator()([[maybe_unused]] Field& field) const {
    if constexpr (requires { field.report_to(slot); }) field.report_to(slot);
  }
};

template <class Kernel>
MINI_KERNEL void report_to(Kernel& kernel, uint64_t* slot) {  // NOLINT(*-non-const-parameter)
  visit_fields(kernel, PointViewsAt{slot});
}

struct RequireReachable {
  const Run& run;

  template <class Field>
  MINI_KERNEL void operator()([[maybe_unused]] Field& field) const {
#ifndef __CUDA_ARCH__
    if constexpr (std::is_pointer_v<Field> && std::is_convertible_v<Field, const void*>)
      run.require_reachable(field);
#endif
  }
};

// Throws wrong-device if a view anywhere in the kernel, or a pointer among its fields, leads where
// the device cannot follow.
template <class Kernel>
void require_reachable(const Run& run, Kernel& kernel) {
  run.require_reachable_views(&kernel, sizeof(kernel));
  visit_fields(kernel, RequireReachable{run});
}

}  // namespace mini::detail

namespace mini {

// Calls body<T>() with the C++ type of a tensor of reals.
template <class Body>
void with_type(Type type, const Body& body) {
  if (type == Type::bf16) return body.template operator()<Bf16>();
#if MINI_BUILT_IN  // the kernels of a custom layer are never given fp16
  if (type == Type::fp16) return body.template operator()<Fp16>();
#endif
  body.template operator()<float>();
}

// Calls body<T, N>() with the C++ type of a tensor of reals, and the N of the packs that divide
// rows of this length: 16 bytes if they can, else single elements.
template <class Body>
void with_packs(Type type, int64_t row_length, const Body& body) {
  with_type(type, [&]<class T>() {
    constexpr int kWhole = 16 / sizeof(T);
    row_length % kWhole == 0 ? body.template operator()<T, kWhole>()
                             : body.template operator()<T, 1>();
  });
}

}  // namespace mini
