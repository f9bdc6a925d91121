// What a run's iterations depend on, so that a resume can say what has changed.
#pragma once

#include "core/train/job.h"

namespace mini {

Course course_of(const Job& job, const Session& session);

// Two runs that differ in their course or their first weights differ in this.
uint64_t run_identity(const Job& job, const Course& course);

std::vector<std::string> changes_between(const Course& before, const Course& now);

}  // namespace mini
