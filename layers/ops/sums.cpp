// The sums that the plan inserts: of losses, and over an iteration's batches.
#include "layers/built_in.h"

namespace mini {
namespace {

// Starts afresh every `period` batches.
struct Accumulate {
  const PassState* state;
  int64_t period;

  MINI_KERNEL float operator()(float sum, float term) const {
    return state->batch % period == 0 ? term : sum + term;
  }
};

void accumulate(Run& r) {
  r.map(r.top(0), Accumulate{r.context().state, r.context().constants<int64_t>()}, r.top(0),
        r.bottom(0));
}
MINI_REGISTER_OP("accumulate", accumulate);

struct LossTerm {
  AnyReals values;
  View<float, 1> ring;
  const PassState* state;
  float weight;
  bool adds;

  MINI_KERNEL float operator()(int64_t /*output*/, int64_t i) const { return values.load<1>(i)[0]; }
  MINI_KERNEL void finish(int64_t /*output*/, float total) const {
    auto loss = ring(state->batch % ring.dim(0));
    loss = (adds ? static_cast<float>(loss) : 0) + weight * total;
  }
};

template <bool Adds>
void loss_term(Run& r) {
  r.reduce(1, r.bottom(0).count(),
           LossTerm{AnyReals(r.bottom(0)), r.top(0), r.context().state,
                    r.context().constants<float>(), Adds});
}
MINI_REGISTER_OP("set_loss", loss_term<false>);
MINI_REGISTER_OP("add_loss", loss_term<true>);

}  // namespace
}  // namespace mini
