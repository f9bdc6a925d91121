// The signals that ask a training run to save or to stop.
#pragma once

#include "core/train/solve.h"

namespace mini {

// A thread of our own takes them, since a handler is not safe from the libraries: while NVRTC
// compiles a kernel for cuDNN, it puts its own on SIGINT and SIGTERM.
//
// Call this before any other thread starts. SIGUSR1 then asks for a snapshot and SIGUSR2 to
// terminate; SIGINT, SIGHUP and SIGTERM do what they did before, until they are given a meaning.
void listen_for_signals();

void let_signal_mean(int number, Request request);

// The gravest request since the last call.
Request take_request();

}  // namespace mini
