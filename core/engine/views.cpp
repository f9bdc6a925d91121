#include "core/engine/views.h"

#include "core/base/text.h"
#include "core/device/cpu/cpu_device.h"
#include "core/device/steps.h"

namespace mini {
namespace {

void run_pack(Device& device, PassState* state, const ArrayView& view, void* to) {
  Workspace unused(device);
  const Tensor out(to, {{view.shape.count()}}, device.kind(), {&state->pending.miss.word});
  run_op(device, unused, state, "pack", {}, {out}, view);
}

}  // namespace

void require_usable(const Device& device, const ArrayView& view, const std::string& name) {
  if (view.gpu && view.gpu != device.gpu()) {
    throw Error({.code = Code::wrong_device,
                 .message = cat("the array for ", name, " is on GPU ", *view.gpu,
                                ", and the net is on ", device.name()),
                 .help = "move it to the host, or run the net on that GPU",
                 .blob = name});
  }
  if (view.shape.count() < 1 || view.shape.count() >= kMaxElements ||
      (!view.strides.empty() && std::ssize(view.strides) != view.shape.rank())) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("the array for ", name, " has the shape ", view.shape),
                 .help = cat("every axis needs a stride and at least one element, and the whole "
                             "fewer than 2^",
                             kIndexBits),
                 .blob = name,
                 .actual_shape = view.shape.dims()});
  }
}

void pack_on_host(const ArrayView& view, void* to) {
  PassState state;
  run_pack(*make_cpu_device(), &state, view, to);
}

void pack(DeviceState& device_state, const ArrayView& view, void* to) {
  Device& device = device_state.device();
  if (view.gpu) return run_pack(device, device_state.state("views"), view, to);
  if (device.kind() == DeviceKind::cpu) return pack_on_host(view, to);
  device.copy(to, to_array(device_state, view).values.data(), Format{view.shape}.bytes());
}

ArrayView packed(DeviceState& device_state, const ArrayView& view) {
  const std::shared_ptr<std::byte> memory = device_state.allocate(Format{view.shape}.bytes());
  pack(device_state, view, memory.get());
  return {.data = memory.get(),
          .shape = view.shape,
          .gpu = device_state.device().gpu(),
          .owner = memory};
}

Array to_array(DeviceState& device_state, const ArrayView& view) {
  if (view.gpu) return device_state.read(packed(device_state, view).data, {view.shape});
  Array array = Array::zeros(view.shape);
  pack_on_host(view, array.values.data());
  return array;
}

}  // namespace mini
