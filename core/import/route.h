// How a Reshape, some Slices, a Permute and some Tiles lead from a blob to a view of it.
#pragma once

#include "core/import/given.h"

namespace mini {

struct Route {
  Shape whole;             // the blob, with some of its axes split
  Integers firsts, sizes;  // on each of those axes
  Integers order;
  std::vector<std::pair<int64_t, int64_t>> repeats;  // runs of so many elements, so many times

  // Nothing, if the positions follow no strides or go backwards.
  static std::optional<Route> to(const Given& view, const Shape& blob);
};

}  // namespace mini
