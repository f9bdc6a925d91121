// A dataset's file that somebody may rewrite, cut short or remove while a run reads it.
#pragma once

#include <sys/stat.h>

#include <string>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {

struct FileStamp {
  int64_t bytes = -1;
  int64_t seconds = 0;
  int64_t nanoseconds = 0;

  static FileStamp of(int fd) {
    struct stat status = {};
    return fstat(fd, &status) == 0 ? of(status) : FileStamp{};
  }
  static FileStamp of(const std::string& path) {
    struct stat status = {};
    return stat(path.c_str(), &status) == 0 ? of(status) : FileStamp{};
  }
  static FileStamp of(const struct stat& status) {
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }
  bool operator==(const FileStamp&) const = default;

  // Asked after a read, whose bytes may be anything if it throws.
  void require_same(const FileStamp& now, const std::string& path) const {
    if (now == *this) return;
    throw Error({.code = Code::file_corrupt,
                 .message = cat(path, " has changed since the run opened it"),
                 .help = "let the writer finish, and resume with --snapshot auto",
                 .because = now.bytes < 0 ? "it is gone"
                            : now.bytes < bytes
                                ? cat("it has shrunk from ", bytes, " bytes to ", now.bytes)
                                : "it has been written to",
                 .where = {path}});
  }
};

}  // namespace mini
