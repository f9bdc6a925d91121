#include "core/monitor/pace.h"

#include <fmt/format.h>

#include <cmath>

namespace mini {
namespace {

constexpr double kMemorySeconds = 10;

std::string span_of_time(double seconds) {
  const int64_t s = std::llround(seconds);
  if (s < 60) return fmt::format("{} s", s);
  if (s < 3600) return fmt::format("{} min {} s", s / 60, s % 60);
  if (s < 86400) return fmt::format("{} h {} min", s / 3600, s / 60 % 60);
  return fmt::format("{} d {} h", s / 86400, s / 3600 % 24);
}

}  // namespace

void Pace::note(const Moment& now) {
  const double seconds = now.seconds - last_.seconds;
  const double kept = std::exp(-seconds / kMemorySeconds);
  iterations_ = kept * iterations_ + static_cast<double>(now.iteration - last_.iteration);
  waited_ = kept * waited_ + now.seconds_waited - last_.seconds_waited;
  seconds_ = kept * seconds_ + seconds;
  elapsed_ = now.seconds - start_.seconds;
  last_ = now;
}

std::string Pace::line(float loss) const {
  const auto done = static_cast<double>(last_.iteration - start_.iteration);
  const double speed = iterations_ * static_cast<double>(images_) / seconds_;
  std::string text =
      fmt::format("iteration {} of {}, loss {:.4g}, {:.{}f} images/s, {} left", last_.iteration,
                  max_iter_, loss, speed, speed < 100 ? 1 : 0,
                  span_of_time(elapsed_ / done * static_cast<double>(max_iter_ - last_.iteration)));
  if (percent_starved() > 0) text += fmt::format(", {}% waiting for data", percent_starved());
  return text;
}

// The first batch is always waited for, so a short while says nothing.
int Pace::percent_starved() const {
  constexpr double kWorthAWord = 0.25;
  if (seconds_ < kMemorySeconds / 2 || waited_ < kWorthAWord * seconds_) return 0;
  return static_cast<int>(std::lround(100 * waited_ / seconds_));
}

}  // namespace mini
