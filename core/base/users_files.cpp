#include "core/base/users_files.h"

#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <set>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/text.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// With the time, since a later file may get the inode of one that was removed.
using Identity = std::tuple<dev_t, ino_t, time_t, int64_t>;

// Past this many, the files are a dataset's images.
constexpr size_t kMostInputs = 1 << 16;

std::atomic<bool> noting = false;
std::mutex inputs_mutex;
std::set<Identity> inputs;

std::optional<Identity> identity_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return Identity{status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

void protect_inputs() { noting = true; }

void note_input(const std::string& path) {
  const std::optional<Identity> identity = noting ? identity_of(path) : std::nullopt;
  if (!identity) return;
  const std::lock_guard lock(inputs_mutex);
  inputs.insert(*identity);
  noting = inputs.size() < kMostInputs;
}

void release_input(const std::string& path) {
  const std::lock_guard lock(inputs_mutex);
  if (const std::optional<Identity> identity = identity_of(path)) inputs.erase(*identity);
}

void require_no_input(const std::string& path) {
  const std::optional<Identity> identity = identity_of(path);
  const std::lock_guard lock(inputs_mutex);
  if (!identity || !inputs.contains(*identity)) return;
  throw Error({.code = Code::usage,
               .message = cat("the command would overwrite ", path, ", which is one of its inputs"),
               .help = "give the output another name",
               .where = {path}});
}

void make_way(const std::string& path, const std::function<bool(const std::string&)>& is_ours) {
  require_no_input(path);
  if (!identity_of(path) || is_ours(path)) return;
  const std::string aside =
      name_for_earlier(fs::path(path).replace_extension(), fs::path(path).extension());
  move_file(path, aside);
  log_warning({Code::files_moved, cat("The file that was ", path, " is now ", aside)});
}

std::string name_for_earlier(const std::string& stem, const std::string& ending) {
  for (int number = 1;; ++number) {
    std::string name = cat(stem, "_earlier_", number, ending);
    if (!is_taken(name)) return name;
  }
}

void move_file(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  throw Error({.code = Code::io_error,
               .message = cat("cannot move ", from, " to ", to, ": ", error.message()),
               .help = "move it yourself, or write to another folder",
               .where = {from}});
}

}  // namespace mini
