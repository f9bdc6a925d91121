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

  void beat() { last_beat_ = Time::now(); }

 private:
  using Time = std::chrono::steady_clock;

  bool runs_out(const std::stop_token& stop) const {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    for (auto left = patience_; left.count() > 0;
         left = patience_ - (Time::now() - last_beat_.load())) {
      stopped.wait_for(lock, stop, left, [] { return false; });
      if (stop.stop_requested()) return false;
    }
    return true;
  }

  std::chrono::duration<double> patience_;
  std::atomic<Time::time_point> last_beat_ = Time::now();
  std::jthread thread_;
};

}  // namespace mini
