// The ranks' part of an iteration. One rank's fault shuts every rank's gate.
#include "core/device/collective.h"
#include "layers/built_in.h"

namespace mini {
namespace {

void all_reduce(Run& r) { r.context().collective->sum(r.context().tensors); }
MINI_REGISTER_OP("all_reduce", all_reduce);

struct RaiseFlag {
  const PassState* state;
  float* flag;

  MINI_KERNEL void operator()(int64_t /*i*/) const { *flag = state->faulted() ? 1 : 0; }
};

void raise_flag(Run& r) { r.for_each({1}, RaiseFlag{r.context().state, r.top(0).data<float>()}); }
MINI_REGISTER_OP("raise_flag", raise_flag);

struct HeedFlag {
  PassState* state;
  const float* flag;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
    if (*flag != 0 && !state->faulted()) state->shut(state->batch - 1);
  }
};

void heed_flag(Run& r) { r.for_each({1}, HeedFlag{r.context().state, r.bottom(0).data<float>()}); }
MINI_REGISTER_OP("heed_flag", heed_flag);

struct Stretch {
  float* values;
  int64_t count;
};

struct Average {
  const Stretch* chunks;
  const PassState* state;

  MINI_KERNEL void operator()(int64_t chunk, int64_t i) const {
    if (i < chunks[chunk].count) chunks[chunk].values[i] /= static_cast<float>(state->ranks);
  }
};

void average(Run& r) {
  constexpr int64_t kLength = 128;
  std::vector<Stretch> chunks;
  for (const Tensor& sums : r.context().tensors) {
    for (int64_t i = 0; i < sums.count(); i += kLength)
      chunks.push_back({sums.data<float>() + i, std::min(kLength, sums.count() - i)});
  }
  r.for_each({std::ssize(chunks), kLength}, Average{r.context().table(chunks), r.context().state});
}
MINI_REGISTER_OP("average", average);

}  // namespace
}  // namespace mini
