#include "cuda/tuning_cache.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/base/random.h"
#include "core/base/text.h"

namespace mini::cuda {

std::string cache_folder() {
  if (const char* folder = std::getenv("MINI_CACHE_DIR")) return folder;
  if (const char* folder = std::getenv("XDG_CACHE_HOME")) return cat(folder, "/minitrain");
  if (const char* home = std::getenv("HOME")) return cat(home, "/.cache/minitrain");
  return "";
}

TuningCache::TuningCache(const std::string& machine) {
  const std::string folder = cache_folder();
  if (folder.empty()) return;
  path_ = cat(folder, "/tuning-v1-", std::hex, Random{}.fork(machine).key, ".tsv");
  std::ifstream file(path_);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> cells = split(line, '\t');
    Entry entry;
    if (cells.size() != 3 || !(std::istringstream(cells[1]) >> entry.fused >> entry.number) ||
        entry.number < 0)
      continue;
    entry.name = cells[2];
    entries_[cells[0]] = entry;
  }
}

std::optional<TuningCache::Entry> TuningCache::find(const std::string& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

// One appended line is one write, so that processes can share the file.
void TuningCache::store(const std::string& key, const Entry& entry) const {
  if (path_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  std::ofstream(path_, std::ios::app)
      << cat(key, '\t', entry.fused, ' ', entry.number, '\t', entry.name, '\n');
}

}  // namespace mini::cuda
