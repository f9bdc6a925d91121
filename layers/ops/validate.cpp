// Contracts, tested on the device. A bad value goes into the fault record and nobody waits for it.
#include "layers/built_in.h"

namespace mini {
namespace {

struct Validate {
  AnyReals values;
  int64_t count;
  Domain domain;
  CaffeOrder order;
  PassState* state;
  int step;

  MINI_KERNEL void operator()(int64_t run) const { AnyReals::cover(*this, run, count); }

  template <int N>
  MINI_KERNEL void at(int64_t first) const {
    const Pack<N> x = values.load<N>(first);
    bool within = !domain.whole;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) within &= (x[k] >= domain.low) & (x[k] <= domain.high);
    if (within) return;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      if (!domain.holds(x[k])) state->pending.bad.report(step, order(first + k), x[k]);
    }
  }
};

void validate(Run& r) {
  const StepContext& context = r.context();
  const Tensor values = r.bottom(0);
  r.for_each({ceil_div(values.count(), AnyReals::kWidth)},
             Validate{AnyReals(values), values.count(), context.constants<Domain>(),
                      CaffeOrder(values.format()), context.state, context.step_number});
}
MINI_REGISTER_OP("validate", validate);

struct EndPass {
  PassState* state;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
    state->latch(state->batch++);
    state->job_batch += state->ranks;
    if (state->reached != nullptr) *state->reached = state->batch;
  }
};

void end_pass(Run& r) { r.for_each({1}, EndPass{r.context().state}); }
MINI_REGISTER_OP("end_pass", end_pass);

}  // namespace
}  // namespace mini
