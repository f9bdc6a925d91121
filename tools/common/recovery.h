// What mini_train does when a kernel has killed the process or the CUDA context, and the weights
// with it. An iteration is a function of the seed, so a fresh process can compute them again.
#pragma once

#include "core/train/run_training.h"
#include "core/train/solver.h"
#include "tools/common/command_line.h"

namespace mini {

// Replaces this process by one that recovers from the error. Returns if the error is of another
// kind, or that fails. `solver` is null if the error came before there was one.
void begin_recovery(const Error& error, const Words& words, const Solver* solver, uint64_t seed);

bool is_recovering();  // this is such a process
// Does its work, and throws the error with all that it has learnt.
[[noreturn]] void continue_recovery(TrainingRequest request, const Words& words,
                                    TrainingOptions options,
                                    const std::function<void()>& heed_signals);

}  // namespace mini
