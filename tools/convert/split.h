// Which examples are trained on, which are held out, and in what order.
#pragma once

#include "tools/convert/dataset.h"

namespace mini {

struct Split {
  std::vector<int64_t> train;
  std::vector<int64_t> val;
};

// Copies of an image stay on one side. `originals` has, for each example, the first that is the
// same.
Split split_and_shuffle(const Examples& examples, const std::vector<int64_t>& originals,
                        const Destination& to, Summary& notes);

}  // namespace mini
