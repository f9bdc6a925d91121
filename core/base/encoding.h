// Text is UTF-8. Nothing is guessed of a file that is not.
#pragma once

#include <string>
#include <string_view>

namespace mini {

// From UTF-16 if its byte order mark says so, and without that mark or UTF-8's.
std::string to_utf8(std::string bytes, const std::string& path);

// Throws file-corrupt, with the line.
void require_utf8(std::string_view text, const std::string& path);

bool is_utf8(std::string_view text);
std::u32string code_points(std::string_view text);  // with U+FFFD for what is not UTF-8
std::string as_utf8(std::u32string_view points);

// The same for names that differ only in letter case or in Unicode form. A single letter keeps its
// case, since "a" and "A" may well be two classes.
std::string folded_name(std::string_view name);

}  // namespace mini
