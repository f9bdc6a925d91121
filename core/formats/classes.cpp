#include "core/formats/classes.h"

#include <filesystem>

#include "core/formats/list_file.h"

namespace mini {

std::vector<std::string> read_classes(const std::string& path) {
  std::vector<std::string> names;
  if (path.empty()) return names;
  for (const ListLine& line : read_list(path, "list of classes")) names.push_back(line.text);
  return names;
}

std::string classes_beside(const std::string& dataset) {
  const std::string path =
      (std::filesystem::path(dataset) / ".." / "classes.txt").lexically_normal();
  std::error_code unknown;
  const uintmax_t bytes = std::filesystem::file_size(path, unknown);
  return unknown || bytes == 0 ? "" : path;
}

}  // namespace mini
