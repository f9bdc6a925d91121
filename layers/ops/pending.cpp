// State that forward changes, such as batch-norm statistics, is changed in a pending copy.
#include "layers/built_in.h"

namespace mini {
namespace {

struct Chunk {
  const float* from;
  float* to;
  int64_t count;
};

// With a period, at the first of that many batches. Without, unless there has been a fault.
struct CopyState {
  const Chunk* chunks;
  const PassState* state;
  int64_t period;

  MINI_KERNEL void operator()(int64_t chunk, int64_t i) const {
    const Chunk& c = chunks[chunk];
    if (i < c.count && (period > 0 ? state->batch % period == 0 : !state->faulted()))
      c.to[i] = c.from[i];
  }
};

void copy_state(Run& r) {
  constexpr int64_t kLength = 128;
  const std::vector<Tensor>& tensors = r.context().tensors;
  const size_t pairs = tensors.size() / 2;
  std::vector<Chunk> chunks;
  for (size_t k = 0; k < pairs; ++k) {
    for (int64_t i = 0, count = tensors[k].count(); i < count; i += kLength) {
      chunks.push_back({tensors[k].data<float>() + i, tensors[pairs + k].data<float>() + i,
                        std::min(kLength, count - i)});
    }
  }
  r.for_each({std::ssize(chunks), kLength}, CopyState{r.context().table(chunks), r.context().state,
                                                      r.context().constants<int64_t>()});
}
MINI_REGISTER_OP("open_state", copy_state);
MINI_REGISTER_OP("commit_state", copy_state);

}  // namespace
}  // namespace mini
