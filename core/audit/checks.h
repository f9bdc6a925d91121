// The audit's checks. Each takes a calibrated bench, and throws an error or returns a warning.
#pragma once

#include "core/audit/bench.h"

namespace mini::audit {

// Of replays.cpp, in the order in which they must come.
void check_recording(Bench& bench);
void check_repeats(Bench& bench);
void check_replay(Bench& bench);

// A race that strikes now and then can look like any trial's doing, but not time after time. So a
// gap is reported as a race unless the trial shows it again and again.
void confirm(const Bench& bench, const Gap& gap, const std::function<bool()>& shows_again);
// The same for a finding that rests on the reference, which is one run's.
void confirm_reference(Bench& bench);

void check_reads(Bench& bench);
// On the CPU. It also runs the trial, which is all that a bench with no reference is good for.
void check_views(Bench& bench, Trial trial = {});
std::optional<Report> check_samples(Bench& bench);
std::optional<Report> check_gradients(Bench& bench, double tolerance);

}  // namespace mini::audit
