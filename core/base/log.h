// The log, on standard error, with the prefix that Caffe's log readers expect.
#pragma once

#include <string>
#include <string_view>

namespace mini {

void log_info(std::string_view line, const char* file = __builtin_FILE(),
              int number = __builtin_LINE());
void log_warning(std::string_view line, const char* file = __builtin_FILE(),
                 int number = __builtin_LINE());

// For what every record or layer would otherwise repeat.
void warn_once(const std::string& line, const char* file = __builtin_FILE(),
               int number = __builtin_LINE());

// Drops info lines; warnings still show.
void quieten_log(bool quiet);
void mute_log();

// One line of a terminal that stays below the log, until it is replaced. An empty one ends it.
void show_status(std::string_view line);

}  // namespace mini
