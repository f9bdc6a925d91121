#include "core/base/error.h"

#include "core/base/text.h"

namespace mini {
namespace {

struct CodeInfo {
  Code code;
  std::string_view name;
  int status;
};

constexpr CodeInfo kCodes[] = {
    {Code::usage, "usage", 2},
    {Code::config_syntax, "config-syntax", 2},
    {Code::config_invalid, "config-invalid", 2},
    {Code::unknown_layer, "unknown-layer", 2},
    {Code::unknown_blob, "unknown-blob", 2},
    {Code::shape_mismatch, "shape-mismatch", 2},
    {Code::size_overflow, "size-overflow", 2},
    {Code::file_missing, "file-missing", 2},
    {Code::file_corrupt, "file-corrupt", 2},
    {Code::weights_mismatch, "weights-mismatch", 2},
    {Code::state_mismatch, "state-mismatch", 2},
    {Code::layer_invalid, "layer-invalid", 2},
    {Code::record_invalid, "record-invalid", 3},
    {Code::label_out_of_range, "label-out-of-range", 3},
    {Code::index_out_of_range, "index-out-of-range", 3},
    {Code::index_not_integer, "index-not-integer", 3},
    {Code::value_out_of_range, "value-out-of-range", 3},
    {Code::non_finite, "non-finite", 3},
    {Code::out_of_bounds, "out-of-bounds", 3},
    {Code::buffer_overrun, "buffer-overrun", 3},
    {Code::unwritten_output, "unwritten-output", 3},
    {Code::input_modified, "input-modified", 3},
    {Code::wrong_device, "wrong-device", 4},
    {Code::out_of_memory, "out-of-memory", 4},
    {Code::device_fault, "device-fault", 4},
    {Code::no_device, "no-device", 4},
    {Code::arch_mismatch, "arch-mismatch", 4},
    {Code::version_mismatch, "version-mismatch", 4},
    {Code::cpu_unsupported, "cpu-unsupported", 4},
    {Code::io_error, "io-error", 4},
    {Code::internal, "internal", 5},
    {Code::rank_mismatch, "rank-mismatch", 4},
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
int exit_status(Code code) { return kCodes[static_cast<int>(code)].status; }

Code code_named(std::string_view name) {
  for (const CodeInfo& info : kCodes) {
    if (info.name == name) return info.code;
  }
  return Code::internal;
}

std::string Location::str() const { return line > 0 ? cat(file, ':', line) : file; }

std::string Report::text() const {
  std::string out = cat("error[", name_of(code), "]: ", message, '\n');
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
