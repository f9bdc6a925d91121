// Text files that name other files, one a line.
#pragma once

#include <string>
#include <vector>

namespace mini {

struct ListLine {
  std::string text;  // without the white space around it
  int number = 0;
};

// Skips blank lines. Throws file-corrupt if there is no other.
std::vector<ListLine> read_list(const std::string& path, const std::string& what);

std::string unquoted(const std::string& path);

}  // namespace mini
