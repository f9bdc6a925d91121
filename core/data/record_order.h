#pragma once

#include "core/base/random.h"

namespace mini {

// The order in which an epoch visits a dataset's records.
struct RecordOrder {
  int64_t skip = 0;
  bool shuffle = false;
  Random random;

  int64_t record(int64_t position, int64_t size) const;
};

}  // namespace mini
