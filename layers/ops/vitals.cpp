// The kernel that measures a run's health.
#include "core/plan/vitals.h"

#include "layers/built_in.h"

namespace mini {
namespace {

// Of each `stride` runs of neighbours it reads one, so its cost does not grow with the tensor.
struct SampleVitals {
  static constexpr int64_t kRun = 32;
  static constexpr int64_t kMostRuns = 2048;

  AnyReals a, b;
  int64_t count;
  int64_t stride;
  Edges edges;
  Sums* result;

  MINI_KERNEL Sums operator()(int64_t /*output*/, int64_t term) const {
    const int64_t run = term / kRun;
    const int64_t i = (run * stride + Random{}.below(run, stride)) * kRun + term % kRun;
    if (i >= count) return {};
    const double x = a.load<1>(i)[0];
    const double y = b.load<1>(i)[0];
    if (!is_finite(static_cast<float>(x - y))) return {};
    const bool saturated = is_finite(edges.low) ? x <= edges.low || x >= edges.high : x == 0;
    return {1, x, x * x, (x - y) * (x - y), saturated ? 1.0 : 0.0};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Sums& total) const { *result = total; }
};

void vitals(Run& r) {
  const int64_t count = r.bottom(0).count();
  const int64_t runs = ceil_div(count, SampleVitals::kRun);
  const int64_t stride = ceil_div(runs, SampleVitals::kMostRuns);
  r.reduce(1, ceil_div(runs, stride) * SampleVitals::kRun,
           SampleVitals{AnyReals(r.bottom(0)), AnyReals(r.bottom(1)), count, stride,
                        r.context().constants<Edges>(), r.top(0).data<Sums>()});
}
MINI_REGISTER_OP("vitals", vitals);

}  // namespace
}  // namespace mini
