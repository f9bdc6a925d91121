// The log, on standard error, with the prefix that Caffe's log readers expect.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "core/base/error.h"

namespace mini {

void log_info(std::string_view line, const char* file = __builtin_FILE(),
              int number = __builtin_LINE());
void log_warning(const Report& warning, const char* file = __builtin_FILE(),
                 int number = __builtin_LINE());

// For what every record or layer would otherwise repeat.
void warn_once(const Report& warning, const char* file = __builtin_FILE(),
               int number = __builtin_LINE());

// While the result lives, the log goes to `sink`, unless a later sink lives too. It is given each
// line, and the report behind a line that is a warning.
using LogSink = std::function<void(std::string_view line, const Report* warning)>;
[[nodiscard]] std::shared_ptr<LogSink> redirect_log(LogSink sink);

// Drops info lines; warnings still show.
void quieten_log(bool quiet);
void mute_log();

// One line of a terminal that stays below the log, until it is replaced. An empty one ends it.
void show_status(std::string_view line);

}  // namespace mini
