#include "tools/convert/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include "core/base/log.h"

namespace mini {

RecordCounter::RecordCounter(std::string title, int64_t records)
    : title_(std::move(title)), records_(records), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void RecordCounter::show(int64_t done) {
  if (!on_terminal_ || Clock::now() < due_) return;
  const Clock::time_point now = Clock::now();
  due_ = now + std::chrono::milliseconds(200);
  std::string line = fmt::format("{}: {} of {}", title_, done, records_);
  if (const double seconds = std::chrono::duration<double>(now - start_).count();
      seconds > 1 && done > 0) {
    const double rate = static_cast<double>(done) / seconds;
    const auto left = static_cast<int64_t>(static_cast<double>(records_ - done) / rate);
    line += fmt::format(", {:.0f} a second, {}:{:02} left", rate, left / 60, left % 60);
  }
  show_status(line);
}

void RecordCounter::clear() const {
  if (on_terminal_) show_status("");
}

}  // namespace mini
