#include "core/train/snapshots.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/base/text.h"

namespace mini {

namespace fs = std::filesystem;

std::string Snapshots::weights(int64_t iteration) const {
  return cat(prefix_, "_iter_", iteration, ".caffemodel");
}

std::string Snapshots::state(int64_t iteration) const {
  return cat(prefix_, "_iter_", iteration, ".solverstate");
}

// What follows the prefix in the names of the files that start with it.
std::vector<std::string> Snapshots::endings() const {
  const fs::path prefix = prefix_;
  const std::string stem = prefix.filename();
  std::vector<std::string> all;
  std::error_code error;
  for (fs::directory_iterator it(prefix.has_parent_path() ? prefix.parent_path() : ".", error), end;
       !error && it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (name.starts_with(stem)) all.push_back(name.substr(stem.size()));
  }
  return all;
}

// Of the solver states, newest first.
std::vector<int64_t> Snapshots::iterations() const {
  constexpr std::string_view kInfix = "_iter_";
  std::vector<int64_t> all;
  for (const std::string& ending : endings()) {
    if (!ending.starts_with(kInfix)) continue;
    int64_t iteration = 0;
    std::from_chars(ending.data() + kInfix.size(), ending.data() + ending.size(), iteration);
    if (prefix_ + ending == state(iteration)) all.push_back(iteration);
  }
  std::sort(all.rbegin(), all.rend());
  return all;
}

std::optional<StateFile> Snapshots::newest_whole(std::vector<std::string>& warnings) const {
  for (const int64_t iteration : iterations()) {
    try {
      StateFile file = StateFile::read(state(iteration));
      file.require_its_weights();
      return file;
    } catch (const Error& error) {
      if (error.code != Code::file_corrupt && error.code != Code::file_missing) throw;
      warnings.push_back(cat("Passing over ", state(iteration), ": ", error.message));
    }
  }
  return std::nullopt;
}

void Snapshots::keep_last(int64_t count, int64_t iteration) const {
  std::error_code ignored;
  for (const int64_t old : iterations()) {
    if (old > iteration || count-- > 0) continue;
    fs::remove(weights(old), ignored);  // first, so that a kill in between leaves them listed
    fs::remove(state(old), ignored);
  }
}

void Snapshots::remove_leftovers() const {
  std::error_code ignored;
  for (const std::string& ending : endings()) {
    const bool ours = ending.starts_with("_iter_") || ending.starts_with("_best.") ||
                      ending.starts_with("_metrics.");
    const std::string_view kind =
        std::string_view(ending).substr(0, ending.find_last_not_of("0123456789") + 1);
    if (ours && kind.ends_with(".part") && kind.size() < ending.size())
      fs::remove(prefix_ + ending, ignored);
  }
}

}  // namespace mini
