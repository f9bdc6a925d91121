// The encodings in which people save text.
#pragma once

#include <string>
#include <string_view>

namespace mini {

// From UTF-16 or UTF-32 if the first bytes say so, and without a byte order mark.
std::string to_utf8(std::string bytes, const std::string& path);

// Valid UTF-8 stays as it is. Anything else is read as Windows-1252, which Excel writes.
std::string from_windows_1252(const std::string& text);

}  // namespace mini
