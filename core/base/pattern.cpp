#include "core/base/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "core/base/files.h"

namespace mini {
namespace {

[[noreturn]] void refuse(const std::string& path, int status) {
  std::array<PCRE2_UCHAR, 256> reason = {};
  pcre2_get_error_message(status, reason.data(), reason.size());
  refuse_file(
      path,
      std::string("a regular expression fails: ") + reinterpret_cast<const char*>(reason.data()),
      "check that this is the file you meant");
}

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Pattern::Pattern(const std::string& expression, std::string path) : path_(std::move(path)) {
  int status = 0;
  size_t place = 0;
  pcre2_code* code =
      pcre2_compile(units_of(expression), expression.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &status, &place, nullptr);
  if (code == nullptr) refuse(path_, status);
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where there is none, it is interpreted
}

std::string Pattern::literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c > 0 && std::isalnum(c) == 0) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

void Pattern::split(std::string_view text,
                    const std::function<void(std::string_view, bool)>& take) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  size_t done = 0;
  while (done < text.size()) {
    const int status =
        pcre2_match(static_cast<pcre2_code*>(code_.get()), units_of(text), text.size(), done,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) refuse(path_, status);
    const size_t* ends = pcre2_get_ovector_pointer(match.get());
    if (ends[0] < done || ends[1] <= ends[0]) refuse(path_, PCRE2_ERROR_BADOFFSET);
    if (ends[0] > done) take(text.substr(done, ends[0] - done), false);
    take(text.substr(ends[0], ends[1] - ends[0]), true);
    done = ends[1];
  }
  if (done < text.size()) take(text.substr(done), false);
}

}  // namespace mini
