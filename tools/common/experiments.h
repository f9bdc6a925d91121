// Two short runs that tell whether a net can learn, and how fast. Neither touches a run's files.
#pragma once

#include "core/train/training_setup.h"

namespace mini {

// Each prints what it finds, and returns whether the net learnt.
bool overfit_one_batch(TrainingRequest request);
bool find_rate(TrainingRequest request);  // also draws PREFIX_rate.html

}  // namespace mini
