// The audit's checks. Each takes a calibrated bench, and throws an error or returns a warning.
#pragma once

#include "core/audit/bench.h"

namespace mini::audit {

// Of replays.cpp, in the order in which they must come.
void check_recording(Bench& bench);
void check_repeats(Bench& bench);
void check_replay(Bench& bench);
Report unsteady(const Bench& bench, const Gap& gap);

void check_reads(Bench& bench);
// On the CPU. It also runs the trial, which is all that a bench with no reference is good for.
void check_views(Bench& bench, Trial trial = {});
std::optional<Report> check_samples(Bench& bench);
std::optional<Report> check_gradients(Bench& bench, double tolerance);

}  // namespace mini::audit
