#include "core/train/snapshots.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "core/base/text.h"

namespace mini {

namespace fs = std::filesystem;

std::string Snapshots::weights(int64_t iteration) const {
  return cat(prefix_, "_iter_", iteration, format_);
}

std::vector<std::string> Snapshots::files(int64_t iteration) const {
  const std::string stem = cat(prefix_, "_iter_", iteration);
  return {stem + kCaffemodel, stem + kSafetensors, state(iteration)};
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

std::vector<int64_t> Snapshots::iterations() const {
  constexpr std::string_view kInfix = "_iter_";
  std::set<int64_t> all;
  for (const std::string& ending : endings()) {
    if (!ending.starts_with(kInfix)) continue;
    int64_t iteration = 0;
    std::from_chars(ending.data() + kInfix.size(), ending.data() + ending.size(), iteration);
    if (std::ranges::count(files(iteration), prefix_ + ending) > 0) all.insert(iteration);
  }
  return {all.rbegin(), all.rend()};
}

std::optional<StateFile> Snapshots::newest_whole(std::vector<Report>& warnings) const {
  std::vector<std::pair<fs::file_time_type, int64_t>> states;
  for (const int64_t iteration : iterations()) {
    std::error_code absent;
    const fs::file_time_type written = fs::last_write_time(state(iteration), absent);
    if (!absent) states.emplace_back(written, iteration);
  }
  std::map<int64_t, std::optional<StateFile>> tried;
  const auto whole = [&](int64_t iteration) -> std::optional<StateFile>& {
    const auto [place, fresh] = tried.try_emplace(iteration);
    try {
      if (fresh) place->second.emplace(StateFile::read(state(iteration))).require_its_weights();
    } catch (const Error& error) {
      if (error.code != Code::file_corrupt && error.code != Code::file_missing) throw;
      warnings.push_back({Code::snapshot_passed_over,
                          cat("Passing over ", state(iteration), ": ", error.message)});
      place->second.reset();
    }
    return place->second;
  };

  // Only the run is taken from the files' times, which a copy of the folder may not keep.
  std::vector by_time = states;
  std::sort(by_time.rbegin(), by_time.rend());
  const auto latest =
      std::ranges::find_if(by_time, [&](const auto& one) { return whole(one.second).has_value(); });
  if (latest == by_time.end()) return std::nullopt;
  const std::optional<uint64_t> run = whole(latest->second)->progress.run;
  for (const auto& [written, iteration] : states) {
    if (!whole(iteration)) continue;
    const std::optional<uint64_t> own = whole(iteration)->progress.run;
    if (!own || !run || own == run) return std::move(whole(iteration));
    warnings.push_back({Code::snapshot_passed_over,
                        cat("Passing over ", state(iteration), ": it belongs to an earlier run")});
    whole(iteration).reset();
  }
  return std::nullopt;
}

void Snapshots::keep_last(int64_t count, uint64_t run,
                          const std::function<bool(const std::string&)>& is_input) const {
  std::error_code ignored;
  bool has_healthy = false;
  for (const int64_t old : iterations()) {
    const Progress progress = StateFile::glance(state(old));
    if (progress.run != run) continue;
    const bool last_healthy = progress.healthy && !std::exchange(has_healthy, true);
    if (count-- > 0 || last_healthy || std::ranges::any_of(files(old), is_input)) continue;
    // The state goes last, so that a kill in between leaves the weights known.
    for (const std::string& path : files(old)) fs::remove(path, ignored);
  }
}

void Snapshots::remove_leftovers() const {
  std::error_code ignored;
  for (const std::string& ending : endings()) {
    const bool ours = ending.starts_with("_iter_") || ending.starts_with("_best.") ||
                      ending.starts_with("_metrics.") || ending.starts_with("_report.");
    const std::string_view kind =
        std::string_view(ending).substr(0, ending.find_last_not_of("0123456789") + 1);
    if (ours && kind.ends_with(".part") && kind.size() < ending.size())
      fs::remove(prefix_ + ending, ignored);
  }
}

}  // namespace mini
