// Neither MPI nor NCCL gives up on a silent peer, so a thread of ours does.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>

namespace mini {

class Watchdog {
 public:
  // Calls `bark` on its own thread, once, if that long passes between two beats.
  Watchdog(double seconds, std::function<void()> bark)
      : patience_(seconds), thread_([this, bark = std::move(bark)](const std::stop_token& stop) {
          if (runs_out(stop)) bark();
        }) {}

  void beat() { beaten_ = true; }

 private:
  // It counts short waits and not the clock, which also runs while the whole job is suspended.
  bool runs_out(const std::stop_token& stop) {
    constexpr int kSlices = 20;
    const auto slice = std::min(patience_ / kSlices, std::chrono::duration<double>(1));
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    for (auto left = patience_; left.count() > 0;) {
      stopped.wait_for(lock, stop, slice, [] { return false; });
      if (stop.stop_requested()) return false;
      left = beaten_.exchange(false) ? patience_ : left - slice;
    }
    return true;
  }

  std::chrono::duration<double> patience_;
  std::atomic<bool> beaten_ = false;
  std::jthread thread_;
};

}  // namespace mini
