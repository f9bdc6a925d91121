#include "core/base/encoding.h"

#include <iconv.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {
namespace {

struct Recoded {
  std::string text;
  size_t bytes_left = 0;  // from the first that is not valid
};

Recoded recode(std::string bytes, const char* encoding) {
  Recoded result{std::string(bytes.size() * 3, '\0'), bytes.size()};
  char* in = bytes.data();
  char* out = result.text.data();
  size_t out_left = result.text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &in, &result.bytes_left, &out, &out_left);
    iconv_close(converter);
  }
  result.text.resize(result.text.size() - out_left);
  return result;
}

// Without a mark, UTF-16 shows as ASCII with a zero beside each character.
bool starts_as_wide_ascii(std::string_view bytes, size_t low) {
  constexpr size_t kLooked = 4;
  if (bytes.size() < 2 * kLooked || bytes.size() % 2 != 0) return false;
  for (size_t i = 0; i < 2 * kLooked; i += 2) {
    if (static_cast<uint8_t>(bytes[i + low]) < '\t' || bytes[i + 1 - low] != 0) return false;
  }
  return true;
}

const char* wide_encoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe") || starts_as_wide_ascii(bytes, 0)) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff") || starts_as_wide_ascii(bytes, 1)) return "UTF-16BE";
  return nullptr;
}

}  // namespace

std::string to_utf8(std::string bytes, const std::string& path) {
  if (const char* encoding = wide_encoding(bytes)) {
    const size_t size = bytes.size();
    Recoded recoded = recode(std::move(bytes), encoding);
    if (recoded.bytes_left > 0) {
      throw Error({.code = Code::file_corrupt,
                   .message = cat("the file starts as ", std::string_view(encoding, 6),
                                  " but breaks off at byte ", size - recoded.bytes_left),
                   .help = "save it again as UTF-8",
                   .where = {path}});
    }
    bytes = std::move(recoded.text);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

std::string from_windows_1252(const std::string& text) {
  const auto is_ascii = [](char c) { return static_cast<uint8_t>(c) < 0x80; };
  if (std::all_of(text.begin(), text.end(), is_ascii) || recode(text, "UTF-8").bytes_left == 0)
    return text;
  const Recoded recoded = recode(text, "WINDOWS-1252");
  return recoded.bytes_left == 0 ? recoded.text : text;
}

}  // namespace mini
