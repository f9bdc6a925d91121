#include "core/device/cpu/loops.h"

#include <omp.h>

namespace mini::cpu {

void share_out(int64_t tasks, bool parallel, Tasks run, const void* closure) {
  if (!parallel || tasks <= 1) return run(closure, 0, tasks);
#pragma omp parallel
  {
    const int64_t threads = omp_get_num_threads();
    const int64_t thread = omp_get_thread_num();
    run(closure, tasks * thread / threads, tasks * (thread + 1) / threads);
  }
}

}  // namespace mini::cpu
