#include "core/base/encoding.h"

#include <unicase.h>
#include <uniconv.h>
#include <unistr.h>

#include <algorithm>
#include <cstdlib>

#include "core/base/error.h"

namespace mini {
namespace {

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// What libunistring allocated, which is null after a failure.
std::string taken(uint8_t* result, size_t size) {
  std::string text(result, result == nullptr ? nullptr : result + size);
  std::free(result);
  return text;
}

[[noreturn]] void refuse(const std::string& message, const Location& where) {
  throw Error({.code = Code::file_corrupt,
               .message = message,
               .help = "save it as UTF-8; in Excel, that is \"CSV UTF-8\"",
               .where = where});
}

}  // namespace

std::string to_utf8(std::string bytes, const std::string& path) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    size_t size = 0;
    uint8_t* text = u8_conv_from_encoding("UTF-16", iconveh_error, bytes.data(), bytes.size(),
                                          nullptr, nullptr, &size);
    if (text == nullptr || bytes.size() % 2 != 0) {
      std::free(text);
      refuse("the file starts as UTF-16, and does not go on as such", {path});
    }
    bytes = taken(text, size);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

bool is_utf8(std::string_view text) { return u8_check(bytes_of(text), text.size()) == nullptr; }

void require_utf8(std::string_view text, const std::string& path) {
  if (const uint8_t* bad = u8_check(bytes_of(text), text.size()))
    refuse("the text is not UTF-8",
           {path, 1 + static_cast<int>(std::count(bytes_of(text), bad, '\n'))});
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  for (ucs4_t point = 0; !text.empty(); points.push_back(point))
    text.remove_prefix(u8_mbtouc(&point, bytes_of(text), text.size()));
  return points;
}

std::string as_utf8(std::u32string_view points) {
  size_t size = 0;
  uint8_t* text =
      u32_to_u8(reinterpret_cast<const uint32_t*>(points.data()), points.size(), nullptr, &size);
  return taken(text, size);
}

std::string folded_name(std::string_view name) {
  if (!is_utf8(name)) return std::string(name);
  size_t size = 0;
  uint8_t* text = u8_normalize(UNINORM_NFC, bytes_of(name), name.size(), nullptr, &size);
  if (std::string composed = taken(text, size); code_points(composed).size() <= 1) return composed;
  text = u8_casefold(bytes_of(name), name.size(), nullptr, UNINORM_NFKC, nullptr, &size);
  return taken(text, size);
}

}  // namespace mini
