// The moving average of the weights. Tests use it, and weights files hold it, so the weights that
// are being trained go into the solver state.
#pragma once

#include "core/train/training_setup.h"

namespace mini {

// Once the parameters are on the device.
void start_averages(const TrainingSetup& setup, DeviceState& device_state);

void remember_trained_weights(const TrainingSetup& setup, DeviceState& device_state,
                              Progress& progress);

}  // namespace mini
