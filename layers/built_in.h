// The public API, and the little more that built-in layers and ops need.
#pragma once

#include "core/device/step_context.h"
#include "core/net/registry.h"
#include "layers/mini.h"

namespace mini {

using detail::AnyReals;

// Turns an offset in memory into a position in Caffe's order, for reports.
struct CaffeOrder {
  int64_t channels = 1;
  int64_t pixels = 1;

  CaffeOrder() = default;
  explicit CaffeOrder(const Format& format) {
    if (format.lies_as(Layout::plain)) return;
    channels = format.shape[1];
    pixels = format.shape.count(2);
  }

  MINI_KERNEL int64_t operator()(int64_t offset) const {
    if (channels == 1) return offset;
    const int64_t pixel = offset / channels;
    return (pixel / pixels * channels + offset % channels) * pixels + pixel % pixels;
  }
};

struct Identity {
  MINI_KERNEL float operator()(float x) const { return x; }
};

struct Constant {
  float value;
  MINI_KERNEL float operator()() const { return value; }
};

// Calls body<N>() with the N of the packs that divide rows of this length.
template <class Body>
void with_lanes(int64_t row_length, const Body& body) {
  row_length % 8 == 0 ? body.template operator()<8>() : body.template operator()<1>();
}

// Calls body<T, N>(). Through a view of a known type, a thread's loads are in flight together.
template <class Body>
void with_type_and_lanes(Type type, int64_t row_length, const Body& body) {
  with_type(type, [&]<class T>() {
    with_lanes(row_length, [&]<int N>() { body.template operator()<T, N>(); });
  });
}

// Calls body<Size>() with the narrowest size that a view of so many elements can have. A kernel
// that loads single elements is bound by its index checks, which cost half as much in 32 bits.
template <class Body>
void with_size(int64_t count, const Body& body) {
  count <= INT32_MAX ? body.template operator()<int32_t>() : body.template operator()<int64_t>();
}

// A channels-last tensor, with a row for each pixel.
inline Tensor pixel_rows(const Tensor& t) { return t.as_stored({-1, t.dim(1)}); }

// Of numbers that are not negative. A GPU divides 32 bits several times as fast as 64.
MINI_KERNEL int64_t quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<uint32_t>(a) / static_cast<uint32_t>(b) : a / b;
}

}  // namespace mini
