#include "core/base/log.h"

#include <glog/logging.h>

#include <mutex>

namespace mini {
namespace {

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
  google::LogMessage(file, number, severity).stream() << line;
}

}  // namespace

void log_info(std::string_view line, const char* file, int number) {
  write(google::GLOG_INFO, line, file, number);
}

void log_warning(std::string_view line, const char* file, int number) {
  write(google::GLOG_WARNING, line, file, number);
}

void quieten_log(bool quiet) {
  FLAGS_minloglevel = quiet ? google::GLOG_WARNING : google::GLOG_INFO;
}

}  // namespace mini
