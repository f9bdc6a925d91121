// The signals that ask a training run to save or to stop.
#pragma once

#include "core/train/run_training.h"

namespace mini {

// A thread of our own takes them, since a handler is not safe from the libraries: while NVRTC
// compiles a kernel for cuDNN, it puts its own on SIGINT and SIGTERM.
//
// Call this before any other thread starts. SIGUSR1 then asks for a snapshot and SIGUSR2 or a
// closed log for a stop. SIGINT, SIGHUP, SIGTERM and SIGXCPU do what they did before, until they
// are given a meaning.
void listen_for_signals();

// If standard error is a pipe, calls `act` on another thread once nobody reads it.
void when_log_closes(std::function<void()> act);

void let_signal_mean(int number, Request request);

// The gravest request since the last call.
Request take_request();

}  // namespace mini
