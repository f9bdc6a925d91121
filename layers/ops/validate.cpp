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

struct RequireSomeInRow {
  View<const Real, 1> values;
  int64_t row;
  Validate check;
  int64_t channels;  // of a channels-last tensor

  MINI_KERNEL float operator()(int64_t number, int64_t i) const {
    const int64_t at = number * row + i;
    const int64_t pixels = check.order.pixels;
    const int64_t line = at / pixels;
    return fabsf(values(channels == 1 ? at
                                      : (line / channels * pixels + at % pixels) * channels +
                                            line % channels));
  }
  MINI_KERNEL void finish(int64_t number, float total) const {
    if (total == 0) check.state->pending.bad.report(check.step, number * row, 0);
  }
};

void validate(Run& r) {
  const StepContext& context = r.context();
  const Tensor values = r.bottom(0);
  const Validate check{AnyReals(values),
                       values.count(),
                       context.constants<Domain>(),
                       CaffeOrder(values.format()),
                       context.state,
                       context.step_number};
  r.for_each({ceil_div(values.count(), AnyReals::kWidth)}, check);
  if (const int64_t row = check.domain.row; row > 0)
    r.reduce(values.count() / row, row,
             RequireSomeInRow{values.as_stored({-1}), row, check, check.order.channels});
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
