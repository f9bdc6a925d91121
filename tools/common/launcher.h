// Starting a job of several ranks on this host.
#pragma once

#include "tools/common/command_line.h"

namespace mini {

// Runs this program with these words on that many ranks, under mpirun, and gives the job's status.
// The ranks get SIGTERM as SIGUSR2, and the other two as `forward` says; 0 ignores one.
struct Forwarding {
  int interrupt = 0;
  int hangup = 0;
};
int launch_ranks(int64_t ranks, const Words& words, Forwarding forward);

}  // namespace mini
