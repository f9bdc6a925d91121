#include "core/data/list_file.h"

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {

std::vector<ListLine> read_list(const std::string& path, const std::string& what) {
  const std::string text = read_text(path, what);
  const bool binary = text.find('\0') != std::string::npos;
  std::vector<ListLine> lines;
  int number = 0;
  for (size_t start = 0, end = 0; start < text.size() && !binary; start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    const size_t first = line.find_first_not_of(" \t");
    ++number;
    if (first == std::string::npos) continue;
    lines.push_back(
        {std::string(line.substr(first, line.find_last_not_of(" \t") + 1 - first)), number});
  }
  if (lines.empty()) {
    throw Error(
        {.code = Code::file_corrupt,
         .message = cat("the ", what, ' ', path, binary ? " is not a text file" : " names no file"),
         .help = "give a text file that names one file on each line",
         .where = {path}});
  }
  return lines;
}

std::string unquoted(const std::string& path) {
  return path.size() > 1 && path.front() == '"' && path.back() == '"'
             ? path.substr(1, path.size() - 2)
             : path;
}

}  // namespace mini
