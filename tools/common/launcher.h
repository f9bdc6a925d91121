// Starting a job of several ranks on this host.
#pragma once

#include "tools/common/command_line.h"

namespace mini {

// The signals that the ranks get for SIGINT and SIGHUP; 0 for none. SIGTERM becomes SIGUSR2.
struct Forwarding {
  int interrupt = 0;
  int hangup = 0;
};

// Runs this program with these words on that many ranks, under mpirun, and gives the job's status.
int launch_ranks(int64_t ranks, const Words& words, Forwarding forward);

}  // namespace mini
