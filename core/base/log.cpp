#include "core/base/log.h"

#include <glog/logging.h>

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "core/base/warnings.h"

namespace mini {
namespace {

std::mutex status_mutex;
std::string status;
std::vector<std::weak_ptr<LogSink>> sinks;

// Erases the line, and draws with wrapping off, so that a narrow window does not scroll.
void draw(const std::string& line) {
  std::fputs((line.empty() ? "\r\x1b[K" : "\r\x1b[K\x1b[?7l" + line + "\x1b[?7h").c_str(), stderr);
}

std::shared_ptr<LogSink> newest_sink() {
  const std::lock_guard lock(status_mutex);
  std::erase_if(sinks, [](const auto& sink) { return sink.expired(); });
  return sinks.empty() ? nullptr : sinks.back().lock();
}

void write(std::string_view line, const Report* warning, const char* file, int number) {
  if (const std::shared_ptr<LogSink> sink = newest_sink()) return (*sink)(line, warning);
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
  if (warning == nullptr) {
    google::LogMessage(file, number, google::GLOG_INFO).stream() << line;
  } else if (FLAGS_minloglevel <= google::GLOG_WARNING) {
    std::fputs(warning->text().c_str(), stderr);
  }
  if (!status.empty()) draw(status);
}

}  // namespace

void log_info(std::string_view line, const char* file, int number) {
  write(line, nullptr, file, number);
}

void log_warning(const Report& warning, const char* file, int number) {
  const std::shared_ptr<Warnings> warnings = Warnings::present();
  if (!warnings || warnings->admit(warning)) write(warning.message, &warning, file, number);
}

void warn_once(const Report& warning, const char* file, int number) {
  static std::mutex mutex;
  static std::set<std::string> given;
  std::unique_lock lock(mutex);
  if (!given.insert(warning.message).second) return;
  lock.unlock();
  log_warning(warning, file, number);
}

std::shared_ptr<LogSink> redirect_log(LogSink sink) {
  if (!sink) return nullptr;
  auto held = std::make_shared<LogSink>(std::move(sink));
  const std::lock_guard lock(status_mutex);
  sinks.push_back(held);
  return held;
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
