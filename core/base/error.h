// Every failure is an Error: a stable code, the facts, and what to do about it.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mini {

// docs/errors.md describes each. New codes go at the end.
enum class Code {
  usage,
  config_syntax,
  config_invalid,
  unknown_layer,
  unknown_blob,
  shape_mismatch,
  size_overflow,
  file_missing,
  file_corrupt,
  weights_mismatch,
  state_mismatch,
  layer_invalid,
  record_invalid,
  label_out_of_range,
  index_out_of_range,
  index_not_integer,
  value_out_of_range,
  non_finite,
  out_of_bounds,
  buffer_overrun,
  unwritten_output,
  input_modified,
  wrong_device,
  out_of_memory,
  device_fault,
  no_device,
  arch_mismatch,
  version_mismatch,
  cpu_unsupported,
  io_error,
  internal,
  rank_mismatch,
};

std::string_view name_of(Code code);
Code code_named(std::string_view name);  // `internal` if there is none such
int exit_status(Code code);

struct Location {
  std::string file;
  int line = 0;  // from 1; 0 where there is none

  Location(std::string of_file = "", int at_line = 0) : file(std::move(of_file)), line(at_line) {}
  std::string str() const;
};

// The facts of one problem. Whatever does not apply stays empty.
struct Report {
  Code code = Code::internal;
  std::string message;  // the fact, with the value and the limit
  std::string help;     // the fix
  std::string because;  // where the limit comes from
  Location where;
  std::string layer;
  std::string layer_type;
  std::string blob;
  std::optional<std::vector<int64_t>> index;
  std::optional<double> value;
  std::optional<std::array<double, 2>> allowed;
  std::optional<std::vector<int64_t>> expected_shape;
  std::optional<std::vector<int64_t>> actual_shape;
  std::optional<int64_t> iteration;
  std::string phase;
  std::string pass;
  std::string source;
  std::string record;
  std::string state;        // what became of the weights
  std::optional<int> rank;  // the process that met it, in a job of several
  std::string host;

  std::string text() const;
};

class Error : public std::exception, public Report {
 public:
  explicit Error(Report report) : Report(std::move(report)) {}

  // The message alone; text() has everything.
  const char* what() const noexcept override { return message.c_str(); }

  std::vector<Report> further;  // independent problems that were found at the same time
};

// For our own bugs, never for a user's input.
[[noreturn]] void fail_check(const char* condition, const char* file, int line);
#define MINI_CHECK(condition) \
  ((condition) ? void() : ::mini::fail_check(#condition, __FILE__, __LINE__))

}  // namespace mini
