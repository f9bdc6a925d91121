// Work on all cores whose results are taken one by one, so the outcome is that of a single thread.
#pragma once

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

namespace mini {

// Calls take(i, get) for each i in order, on this thread. get() gives what make(i) returned, or
// throws what it threw. A few results for each thread are alive at a time.
template <class Make, class Take>
void in_order(int64_t count, const Make& make, const Take& take) {
  using Result = decltype(make(int64_t{0}));
  const int64_t window = int64_t{8} * omp_get_max_threads();
  for (int64_t first = 0; first < count; first += window) {
    const int64_t size = std::min(window, count - first);
    std::vector<Result> results(size);
    std::vector<std::exception_ptr> failures(size);
#pragma omp parallel for schedule(dynamic)
    for (int64_t k = 0; k < size; ++k) {
      try {
        results[k] = make(first + k);
      } catch (...) {
        failures[k] = std::current_exception();
      }
    }
    for (int64_t k = 0; k < size; ++k) {
      take(first + k, [&] {
        if (failures[k]) std::rethrow_exception(failures[k]);
        return std::move(results[k]);
      });
    }
  }
}

}  // namespace mini
