#include "core/base/error.h"

#include "core/base/text.h"

namespace mini {
namespace {

struct CodeInfo {
  Code code;
  std::string_view name;
  CodeKind kind;
};

constexpr CodeInfo kCodes[] = {
    {Code::usage, "usage", CodeKind::setup},
    {Code::config_syntax, "config-syntax", CodeKind::setup},
    {Code::config_invalid, "config-invalid", CodeKind::setup},
    {Code::unknown_layer, "unknown-layer", CodeKind::setup},
    {Code::unknown_blob, "unknown-blob", CodeKind::setup},
    {Code::shape_mismatch, "shape-mismatch", CodeKind::setup},
    {Code::size_overflow, "size-overflow", CodeKind::setup},
    {Code::file_missing, "file-missing", CodeKind::setup},
    {Code::file_corrupt, "file-corrupt", CodeKind::setup},
    {Code::weights_mismatch, "weights-mismatch", CodeKind::setup},
    {Code::state_mismatch, "state-mismatch", CodeKind::setup},
    {Code::layer_invalid, "layer-invalid", CodeKind::setup},
    {Code::record_invalid, "record-invalid", CodeKind::data},
    {Code::label_out_of_range, "label-out-of-range", CodeKind::data},
    {Code::index_out_of_range, "index-out-of-range", CodeKind::data},
    {Code::index_not_integer, "index-not-integer", CodeKind::data},
    {Code::value_out_of_range, "value-out-of-range", CodeKind::data},
    {Code::non_finite, "non-finite", CodeKind::data},
    {Code::out_of_bounds, "out-of-bounds", CodeKind::kernel},
    {Code::buffer_overrun, "buffer-overrun", CodeKind::kernel},
    {Code::unwritten_output, "unwritten-output", CodeKind::kernel},
    {Code::input_modified, "input-modified", CodeKind::kernel},
    {Code::uninitialised_read, "uninitialised-read", CodeKind::kernel},
    {Code::data_race, "data-race", CodeKind::kernel},
    {Code::not_replayable, "not-replayable", CodeKind::kernel},
    {Code::devices_differ, "devices-differ", CodeKind::kernel},
    {Code::exception, "exception", CodeKind::kernel},
    {Code::wrong_device, "wrong-device", CodeKind::machine},
    {Code::out_of_memory, "out-of-memory", CodeKind::machine},
    {Code::device_fault, "device-fault", CodeKind::machine},
    {Code::no_device, "no-device", CodeKind::machine},
    {Code::arch_mismatch, "arch-mismatch", CodeKind::machine},
    {Code::version_mismatch, "version-mismatch", CodeKind::machine},
    {Code::cpu_unsupported, "cpu-unsupported", CodeKind::machine},
    {Code::io_error, "io-error", CodeKind::machine},
    {Code::rank_mismatch, "rank-mismatch", CodeKind::machine},
    {Code::internal, "internal", CodeKind::internal},
    {Code::no_effect, "no-effect", CodeKind::warning},
    {Code::differs_from_caffe, "differs-from-caffe", CodeKind::warning},
    {Code::out_of_step, "out-of-step", CodeKind::warning},
    {Code::class_names, "class-names", CodeKind::warning},
    {Code::values_rounded, "values-rounded", CodeKind::warning},
    {Code::data_skipped, "data-skipped", CodeKind::warning},
    {Code::split_overlaps, "split-overlaps", CodeKind::warning},
    {Code::no_statistics, "no-statistics", CodeKind::warning},
    {Code::weights_edited, "weights-edited", CodeKind::warning},
    {Code::weights_incomplete, "weights-incomplete", CodeKind::warning},
    {Code::recipe_differs, "recipe-differs", CodeKind::warning},
    {Code::export_differs, "export-differs", CodeKind::warning},
    {Code::files_moved, "files-moved", CodeKind::warning},
    {Code::save_failed, "save-failed", CodeKind::warning},
    {Code::snapshot_passed_over, "snapshot-passed-over", CodeKind::warning},
    {Code::resume_differs, "resume-differs", CodeKind::warning},
    {Code::nothing_to_train, "nothing-to-train", CodeKind::warning},
    {Code::slow_setup, "slow-setup", CodeKind::warning},
    {Code::older_library, "older-library", CodeKind::warning},
    {Code::gpu_unchecked, "gpu-unchecked", CodeKind::warning},
    {Code::wrong_gradient, "wrong-gradient", CodeKind::warning},
    {Code::samples_mixed, "samples-mixed", CodeKind::warning},
    {Code::zero_weights, "zero-weights", CodeKind::warning},
    {Code::no_gradient, "no-gradient", CodeKind::warning},
    {Code::dead_layer, "dead-layer", CodeKind::warning},
    {Code::squashed_scores, "squashed-scores", CodeKind::warning},
    {Code::batchnorm_statistics, "batchnorm-statistics", CodeKind::warning},
    {Code::rate_vanishes, "rate-vanishes", CodeKind::warning},
    {Code::input_range, "input-range", CodeKind::warning},
    {Code::data_sorted, "data-sorted", CodeKind::warning},
    {Code::labels_constant, "labels-constant", CodeKind::warning},
    {Code::class_missing, "class-missing", CodeKind::warning},
    {Code::test_mismatch, "test-mismatch", CodeKind::warning},
    {Code::test_coverage, "test-coverage", CodeKind::warning},
    {Code::test_leak, "test-leak", CodeKind::warning},
    {Code::no_progress, "no-progress", CodeKind::warning},
};

constexpr bool codes_are_in_order() {
  int position = 0;
  for (const CodeInfo& info : kCodes) {
    if (static_cast<int>(info.code) != position++) return false;
  }
  return true;
}
static_assert(codes_are_in_order());

// One labelled line of a message; further lines of its text stay in the column.
void add_row(std::string& out, std::string_view label, std::string_view text) {
  constexpr size_t kColumn = 11;
  if (text.empty()) return;
  out += cat("  ", label, std::string(kColumn - 2 - label.size(), ' '));
  for (const char c : text) out += c == '\n' ? '\n' + std::string(kColumn, ' ') : std::string(1, c);
  out += '\n';
}

std::string moment(const Report& r) {
  if (!r.iteration) return "";
  const bool plain = r.pass.empty() || r.pass == "forward";
  return cat(r.phase, r.phase.empty() ? "" : " ", "iteration ", *r.iteration, plain ? "" : ", ",
             plain ? "" : r.pass);
}

std::string with_comma(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + ", " + b;
}

}  // namespace

std::string_view name_of(Code code) { return kCodes[static_cast<int>(code)].name; }
CodeKind kind_of(Code code) { return kCodes[static_cast<int>(code)].kind; }

int exit_status(Code code) {
  switch (kind_of(code)) {
    case CodeKind::setup: return 2;
    case CodeKind::warning:
    case CodeKind::data:
    case CodeKind::kernel: return 3;
    case CodeKind::machine: return 4;
    default: return 5;
  }
}

std::vector<std::string> warning_names() {
  std::vector<std::string> names;
  for (const CodeInfo& info : kCodes) {
    if (info.kind == CodeKind::warning) names.emplace_back(info.name);
  }
  return names;
}

Code code_named(std::string_view name) {
  for (const CodeInfo& info : kCodes) {
    if (info.name == name) return info.code;
  }
  return Code::internal;
}

std::string Location::str() const { return line > 0 ? cat(file, ':', line) : file; }

std::string Report::text() const {
  std::string out = cat(kind_of(code) == CodeKind::warning && !denied ? "warning[" : "error[",
                        name_of(code), "]: ", message, '\n');
  if (layer.empty() && layer_type.empty()) {
    add_row(out, "file", where.str());
  } else {
    const std::string type = layer_type.empty() ? "" : cat(" (", layer_type, ')');
    add_row(out, "layer", with_comma(layer + type, where.str()));
  }
  if (blob.empty()) {
    add_row(out, "when", moment(*this));
  } else {
    const bool element = index && !index->empty();
    add_row(out, "blob", with_comma(blob + (element ? bracketed(*index) : ""), moment(*this)));
  }
  if (record.empty()) {
    add_row(out, "source", source);
  } else {
    add_row(out, "record", cat('"', record, "\" in ", source));
  }
  if (rank) add_row(out, "rank", cat(*rank, host.empty() ? "" : " on ", host));
  add_row(out, "because", because);
  add_row(out, "help", help);
  add_row(out, "state", state);
  return out;
}

void fail_check(const char* condition, const char* file, int line) {
  throw Error(
      {.code = Code::internal,
       .message = cat("minitrain's own check `", condition, "` failed at ", file, ':', line),
       .help = "this is a bug in minitrain: please report it with the command and the net"});
}

}  // namespace mini
