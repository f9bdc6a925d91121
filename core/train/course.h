// What a run's iterations depend on, so that a resume can say what has changed.
#pragma once

#include "core/train/training_setup.h"

namespace mini {

Course course_of(const TrainingSetup& setup, const DeviceState& device_state);

// Two runs that differ in their course or their first weights differ in this.
uint64_t run_identity(const TrainingSetup& setup, const Course& course);

std::vector<std::string> changes_between(const Course& before, const Course& now);

}  // namespace mini
