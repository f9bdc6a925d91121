// Every error and every warning is a Report: a stable code, the facts, and what to do about it.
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

// docs/errors.md describes each.
enum class Code {
  // Wrong with the command or its files.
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

  // Wrong with the values of a batch.
  record_invalid,
  label_out_of_range,
  index_out_of_range,
  index_not_integer,
  value_out_of_range,
  non_finite,

  // Wrong with a layer's code.
  out_of_bounds,
  buffer_overrun,
  unwritten_output,
  input_modified,
  uninitialised_read,
  data_race,
  not_replayable,
  devices_differ,
  exception,

  // Wrong with the machine or the job.
  wrong_device,
  out_of_memory,
  device_fault,
  no_device,
  arch_mismatch,
  version_mismatch,
  cpu_unsupported,
  io_error,
  rank_mismatch,

  // A bug of ours.
  internal,

  // Warnings, after which the work goes on.
  no_effect,
  differs_from_caffe,
  out_of_step,
  class_names,
  values_rounded,
  data_skipped,
  split_overlaps,
  no_statistics,
  weights_edited,
  weights_incomplete,
  recipe_differs,
  export_differs,
  files_moved,
  save_failed,
  snapshot_passed_over,
  resume_differs,
  nothing_to_train,
  slow_setup,
  older_library,
  gpu_unchecked,
  wrong_gradient,
  samples_mixed,
  zero_weights,
  no_gradient,
  dead_layer,
  squashed_scores,
  batchnorm_statistics,
  rate_vanishes,
  input_range,
  data_sorted,
  labels_constant,
  class_missing,
  test_mismatch,
  test_coverage,
  test_leak,
  no_progress,
};

enum class CodeKind : uint8_t { setup, data, kernel, machine, internal, warning };

CodeKind kind_of(Code code);
std::string_view name_of(Code code);
Code code_named(std::string_view name);  // `internal` if there is none such
std::vector<std::string> warning_names();
int exit_status(Code code);  // of an error, which a warning is if it is denied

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
  std::exception_ptr cause;  // of `exception`: what the program's own code threw

  bool denied = false;  // a warning that was made an error
  bool fatal = false;   // the job is gone, though the code does not always mean that

  std::string text() const;
};

// After such an error nothing more can run, be saved, or be agreed with other ranks.
inline bool is_fatal(const Report& report) {
  return report.fatal || report.code == Code::device_fault;
}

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
