#pragma once

#include "core/train/training_setup.h"

namespace mini {

// Throws rank-mismatch, naming the first difference, unless every rank has the same job. Every rank
// must call it, before the parameters go to the device.
void require_same_job(const TrainingSetup& setup, DeviceState& device_state);

}  // namespace mini
