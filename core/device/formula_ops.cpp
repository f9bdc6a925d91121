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

void convolve_with_sums(Run& r, Convolution c) {
  c.sums = r.top(1);
  r.count(Role::top) > 2 ? c.squares = r.top(2) : c.mask = r.bottom(2);
  r.context().device.convolve(c, r);
}

void multiply(Run& r) {
  const auto& call = r.context().constants<Call>();
  if (call.summed) {  // which only a convolution can be
    const Shape& a = call.operands[0].shape;
    return convolve_with_sums(r, {.shape = {a[0], a[1], call.result.shape[1]},
                                  .x = r.bottom(0),
                                  .w = r.bottom(1),
                                  .y = result_of(r, call)});
  }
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
  if (call.summed) return convolve_with_sums(r, c);
  if (call.bias) c.bias = r.bottom(2);
  c.relu = call.relu;
  r.context().device.convolve(c, r);
}

MINI_REGISTER_OP("kernel", kernel);
MINI_REGISTER_OP("multiply", multiply);
MINI_REGISTER_OP("convolve", convolve);

}  // namespace
}  // namespace mini
