#include "core/base/allowance.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/base/text.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// The process's groups for this controller, each with those above it. A line of the list is
// ID:CONTROLLERS:PATH, and version 2 names no controller.
std::vector<fs::path> groups_of(const std::string& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream list(root + "/proc/self/cgroup");
  for (std::string id, names, path;
       std::getline(list, id, ':') && std::getline(list, names, ':') && std::getline(list, path);) {
    if (!names.empty() && std::ranges::count(split(names, ','), controller) == 0) continue;
    folders.emplace_back(cat(root, "/sys/fs/cgroup/", names));
    for (const std::string& part : split(path, '/')) folders.push_back(folders.back() / part);
  }
  return folders;
}

// The first number in the file, or the one after `key`.
std::optional<int64_t> number_in(const fs::path& file, const std::string& key = "") {
  std::ifstream in(file);
  for (std::string word; !key.empty() && in >> word && word != key;) {
  }
  int64_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<int64_t> memory_allowance(const std::string& root) {
  struct Names {
    const char *limit, *use, *active_cache, *inactive_cache;
  };
  constexpr Names kVersions[] = {{"memory.max", "memory.current", "active_file", "inactive_file"},
                                 {"memory.limit_in_bytes", "memory.usage_in_bytes",
                                  "total_active_file", "total_inactive_file"}};
  std::optional<int64_t> least;
  for (const fs::path& group : groups_of(root, "memory")) {
    for (const Names& names : kVersions) {
      const std::optional<int64_t> limit = number_in(group / names.limit);
      if (!limit) continue;
      int64_t used = number_in(group / names.use).value_or(0);
      for (const char* cache : {names.active_cache, names.inactive_cache})  // which gives way
        used -= number_in(group / "memory.stat", cache).value_or(0);
      least = std::min(least.value_or(INT64_MAX), *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return least;
}

int64_t free_host_memory() {
  const std::optional<int64_t> kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  return std::min(kibibytes ? *kibibytes * 1024 : INT64_MAX,
                  memory_allowance().value_or(INT64_MAX));
}

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> least;
  for (const fs::path& group : groups_of(root, "cpu")) {
    int64_t quota = number_in(group / "cpu.cfs_quota_us").value_or(0);
    int64_t period = number_in(group / "cpu.cfs_period_us").value_or(0);
    std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0)
      least = std::min(least.value_or(INT32_MAX), static_cast<int>((quota + period - 1) / period));
  }
  return least;
}

std::vector<int> given_cores() {
  std::vector<int> cores;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const size_t first = cores.size();
    cores.resize(first + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data() + first);
  }
  cpu_set_t mask;
  if (!cores.empty() || sched_getaffinity(0, sizeof(mask), &mask) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

void use_given_cores() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int core : given_cores()) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof(mask), &mask);
}

void share_cores(int on_these_cores, int on_this_host) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  const int share = std::min(omp_get_num_procs() / on_these_cores,
                             cpu_quota().value_or(INT32_MAX) / on_this_host);
  if (on_these_cores > 1 || share < omp_get_num_procs())
    omp_set_num_threads(std::clamp(share, 1, omp_get_max_threads()));
}

}  // namespace mini
