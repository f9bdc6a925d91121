// The time at which a place in the queue is reached. Unlike an event, it is a node like any other
// in a captured graph.
#include <chrono>

#include "layers/built_in.h"

namespace mini {
namespace {

struct ReadClock {
  int64_t* nanoseconds;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
#else
    *nanoseconds =
        std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
#endif
  }
};

void read_clock(Run& r) { r.for_each({1}, ReadClock{r.top(0).data<int64_t>()}); }
MINI_REGISTER_OP("read_clock", read_clock);

}  // namespace
}  // namespace mini
