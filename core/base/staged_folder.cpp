#include "core/base/staged_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEnding = ".minitrain-part";

[[noreturn]] void refuse(const std::string& path, const std::string& message,
                         const std::string& help) {
  throw Error({.code = Code::io_error, .message = message, .help = help, .where = {path}});
}

[[noreturn]] void fail_write(const std::string& path, int number) {
  refuse(path, cat("cannot write ", path, ": ", std::generic_category().message(number)),
         "check that the disk has room and that you may write there");
}

bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void require_absent(const std::string& path) {
  if (is_taken(path)) refuse(path, path + " exists already", "remove it, or choose another name");
}

void move(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return;
  require_absent(to);
  if (rename(from.c_str(), to.c_str()) != 0) fail_write(to, errno);  // NFS lacks the flag
}

// Some network file systems refuse; the files themselves are safe.
void sync_folder(const std::string& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void remove_content(const std::string& folder, std::error_code& error) {
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    fs::remove_all(it->path(), error);
    if (error) return;
  }
}

}  // namespace

StagedFolder::StagedFolder(std::string path, std::vector<std::string> entries)
    : path_(std::move(path)), entries_(std::move(entries)) {
  while (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
  if (path_.empty()) refuse("", "the name of the folder to write is empty", "give it a name");
  std::error_code ignored;
  joins_ = !entries_.empty() && fs::is_directory(path_, ignored);
  if (!joins_) require_absent(path_);
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
    require_absent(cat(path_, '/', *entry));
  require_writable_place(joins_ ? cat(path_, '/', entries_.back()) : path_);
  part_ = cat(path_, joins_ ? "/" : "", kEnding);  // on the same file system either way
  claim();
}

// The name is fixed, so that the next attempt clears what a killed one left. The lock, which dies
// with its process, tells that from an attempt that is still running.
void StagedFolder::claim() {
  std::error_code error;
  fs::create_directories(part_, error);
  if (error) fail_write(path_, error.value());
  lock_ = open(part_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock_ < 0) fail_write(path_, errno);
  const bool busy = flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!busy) remove_content(part_, error);
  if (!busy && !error) return;
  close(lock_);
  if (error) fail_write(path_, error.value());
  refuse(path_, "another process is making " + path_, "wait for it, or choose another name");
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  if (joins_ || !published_) fs::remove_all(part_, ignored);
  close(lock_);
}

void StagedFolder::publish() {
  sync_folder(part_);
  joins_ ? move_entries() : move(part_, path_);
  published_ = true;
  sync_folder(joins_ ? path_ : path_ + "/..");
}

void StagedFolder::move_entries() {
  std::vector<std::string> moved;
  try {
    for (const std::string& entry : entries_) {
      if (!is_taken(cat(part_, '/', entry))) continue;
      if (entry == entries_.back()) sync_folder(path_);
      move(cat(part_, '/', entry), cat(path_, '/', entry));
      moved.push_back(entry);
    }
  } catch (const Error&) {
    std::error_code ignored;
    for (const std::string& entry : moved) fs::remove_all(cat(path_, '/', entry), ignored);
    throw;
  }
}

void StagedFolder::fill(const std::function<void(const std::string&)>& write) {
  try {
    write(part_);
  } catch (Error& error) {
    for (std::string* text : {&error.message, &error.where.file}) {
      if (const size_t at = text->find(part_); at != std::string::npos)
        text->replace(at, part_.size(), path_);
    }
    throw;
  }
  publish();
}

}  // namespace mini
