// What the layers that read a Source share. Its rows reach the device as bytes, in a ring of slots.
#pragma once

#include "layers/built_in.h"

namespace mini {

// The last batch of a test may use fewer rows than batch_size.
inline int64_t rows_of(const Node& node) {
  const bool given =
      !node.given_shapes.empty() && node.given_shapes[0] && node.given_shapes[0]->rank() > 0;
  return given ? (*node.given_shapes[0])[0] : node.batch_size;
}

// By slot, row and element.
template <class T>
Tensor rows_as(const Run& r) {
  const Tensor bytes = r.at({Role::batch, 0});
  const Shape shape = bytes.shape().with(2, bytes.dim(2) / static_cast<int64_t>(sizeof(T)));
  return {bytes.raw(), {shape, type_of<T>()}, bytes.device(), bytes.reporter()};
}

template <class T>
struct CopyColumns {
  View<const T, 3> rows;
  View<float, 2> out;
  const PassState* state;
  int64_t first;

  MINI_KERNEL void operator()(int64_t n, int64_t i) const {
    out(n, i) = static_cast<float>(rows(state->batch % kBatchSlots, n, first + i));
  }
};

// Fills each row of `top` from the batch's, starting at element `first`.
template <class T>
void copy_columns(Run& r, int64_t first, const Tensor& top) {
  const Tensor out = top.reshaped({top.dim(0), -1});
  r.for_each(out.shape(), CopyColumns<T>{rows_as<T>(r), out, r.context().state, first});
}

}  // namespace mini
