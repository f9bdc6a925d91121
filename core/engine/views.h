// Moving numbers between a device and the views of a caller.
#pragma once

#include "core/engine/device_state.h"
#include "core/tensor/array_view.h"

namespace mini {

// Throws unless this device can take the view. `name` is the blob's.
void require_usable(const Device& device, const ArrayView& view, const std::string& name);

// These write the view's numbers as plain floats. The first only enqueues that, if the view is in
// the memory of a GPU.
void pack(DeviceState& device_state, const ArrayView& view, void* to);
void pack_on_host(const ArrayView& view, void* to);

// Plain floats in new memory of the device, which outlive it. They are ready after its next wait.
ArrayView packed(DeviceState& device_state, const ArrayView& view);

Array to_array(DeviceState& device_state, const ArrayView& view);

}  // namespace mini
