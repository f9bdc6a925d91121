#include "core/base/log.h"

#include <glog/logging.h>

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace mini {
namespace {

std::mutex status_mutex;
std::string status;

// Erases the line, and draws with wrapping off, so that a narrow window does not scroll.
void draw(const std::string& line) {
  std::fputs((line.empty() ? "\r\x1b[K" : "\r\x1b[K\x1b[?7l" + line + "\x1b[?7h").c_str(), stderr);
}

void write(google::LogSeverity severity, std::string_view line, const char* file, int number) {
  static std::once_flag once;
  std::call_once(once, [] {
#ifdef MINI_GLOG_HAS_YEAR
    if (google::IsGoogleLoggingInitialized()) return;  // the program around us owns the log
    FLAGS_log_year_in_prefix = false;
#endif
    FLAGS_logtostderr = true;
    google::InitGoogleLogging("minitrain");
  });
  const std::lock_guard lock(status_mutex);
  if (!status.empty()) draw("");
  google::LogMessage(file, number, severity).stream() << line;
  if (!status.empty()) draw(status);
}

}  // namespace

void log_info(std::string_view line, const char* file, int number) {
  write(google::GLOG_INFO, line, file, number);
}

void log_warning(std::string_view line, const char* file, int number) {
  write(google::GLOG_WARNING, line, file, number);
}

void warn_once(const std::string& line, const char* file, int number) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::lock_guard lock(mutex);
  if (given.insert(line).second) log_warning(line, file, number);
}

void show_status(std::string_view line) {
  const std::lock_guard lock(status_mutex);
  draw(status = line);
}

void mute_log() { FLAGS_minloglevel = google::GLOG_ERROR; }

void quieten_log(bool quiet) {
  FLAGS_minloglevel = quiet ? google::GLOG_WARNING : google::GLOG_INFO;
}

}  // namespace mini
