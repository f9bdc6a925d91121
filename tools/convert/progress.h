// One line on standard error that says how far a long job is. It shows only on a terminal.
#pragma once

#include <chrono>
#include <string>

namespace mini {

class RecordCounter {
 public:
  RecordCounter(std::string title, int64_t records);
  RecordCounter(const RecordCounter&) = delete;
  RecordCounter& operator=(const RecordCounter&) = delete;
  ~RecordCounter() { clear(); }

  void show(int64_t done);
  void clear() const;  // before output other than the log

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  int64_t records_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace mini
