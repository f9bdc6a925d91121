// Telling a whole file of another format from a damaged one.
#pragma once

#include <string>
#include <string_view>

namespace mini {

// If the file's first bytes show a format other than `what`, such as "weights file", this throws
// an error that names it.
void refuse_if_foreign(const std::string& path, std::string_view content, std::string_view what);

// For a file that is not what it should be: what it is instead, if we can tell, and the fix.
std::string advice_for_foreign_file(std::string_view content, const std::string& otherwise);

}  // namespace mini
