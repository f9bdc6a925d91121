#pragma once

#include <cstdint>

namespace mini {

// The ranks of a job take batches in turn, so that together they see what one process would.
struct Turn {
  int64_t rank = 0;
  int64_t ranks = 1;

  // The number, among the job's batches, of this rank's own.
  int64_t of(int64_t batch) const { return batch * ranks + rank; }

  // How many of the job's first `batches` are this rank's.
  int64_t share(int64_t batches) const { return (batches - rank + ranks - 1) / ranks; }
};

}  // namespace mini
