// The ops that carry out a formula's kernels and its calls of the libraries.
#include "core/device/convolution.h"
#include "core/device/device.h"
#include "core/device/step_context.h"
#include "core/formula/primitives.h"
#include "core/net/registry.h"

namespace mini {
namespace {

void kernel(Run& r) { r.context().device.compute(r.context()); }

// The step has it under the shape of its blob.
Tensor result_of(Run& r, const Call& call, int top = 0) {
  return r.context().tensor(r.top(top).raw(), call.result);
}

void multiply(Run& r) {
  const auto& call = r.context().constants<Call>();
  const auto transposes = std::any_cast<Transposes>(call.constants);
  r.multiply({.c = result_of(r, call),
              .a = r.bottom(0),
              .b = r.bottom(1),
              .transpose_a = transposes.a,
              .transpose_b = transposes.b,
              .bias = call.bias ? r.bottom(2) : Tensor(),
              .relu = call.relu,
              .addend = call.addend ? r.bottom(call.bias ? 3 : 2) : Tensor(),
              .gelu = r.count(Role::top) > 1 ? result_of(r, call, 1) : Tensor()});
}

// The operands are x, w and y in that order, without the result.
void convolve(Run& r) {
  const auto& call = r.context().constants<Call>();
  auto c = std::any_cast<Convolution>(call.constants);
  int next = 0;
  for (Tensor* tensor : {&c.x, &c.w, &c.y})
    *tensor = tensor == &c.output() ? result_of(r, call) : r.bottom(next++);
  if (call.bias) c.bias = r.bottom(2);
  c.relu = call.relu;
  r.context().device.convolve(c, r);
}

MINI_REGISTER_OP("kernel", kernel);
MINI_REGISTER_OP("multiply", multiply);
MINI_REGISTER_OP("convolve", convolve);

}  // namespace
}  // namespace mini
