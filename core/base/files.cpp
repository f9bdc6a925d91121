#include "core/base/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/base/descriptor.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/base/users_files.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

std::string reason(int number) { return std::generic_category().message(number); }

fs::path folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

[[noreturn]] void fail_write(const std::string& path, int number) {
  const bool full = number == ENOSPC || number == EDQUOT;
  throw Error({.code = Code::io_error,
               .message = cat("cannot write ", path, ": ", reason(number)),
               .help = number == EFBIG ? "raise the limit on a file's size, which ulimit -f shows"
                       : full          ? "free some space, or write to another disk"
                       : number == ENAMETOOLONG || number == EISDIR
                           ? "choose another name"
                           : "choose a folder that you may write to",
               .where = {path}});
}

void create_folder_of(const std::string& path) {
  std::error_code error;
  const fs::path folder = folder_of(path);
  fs::create_directories(folder, error);
  if (!error) return;
  require_writable_place(path);
  fail_write(path, error.value());
}

std::string temporary_name(const std::string& path) { return cat(path, ".part", getpid()); }

// A pipe, or /dev/stdout wherever it leads: renaming would replace it.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || path.starts_with("/dev/std") ||
         path.starts_with("/dev/fd/");
}

// macOS stores an accented letter as the letter and a combining mark, which looks the same.
bool has_combining_marks(std::string_view name) {
  return name.find_first_of("\xcc\xcd") != std::string_view::npos;
}

}  // namespace

void require_exists(const std::string& path, std::string_view what, std::string_view advice) {
  std::error_code error;
  if (fs::exists(path, error)) return note_input(path);

  std::vector<std::string> siblings;
  constexpr size_t kMostSiblings = 10000;
  for (fs::directory_iterator it(folder_of(path), error), end;
       !error && it != end && siblings.size() < kMostSiblings; it.increment(error)) {
    siblings.push_back(it->path().filename().string());
  }
  const std::string name = fs::path(path).filename().string();
  const std::string close = nearest(name, siblings);
  std::string help = "check the path";
  if (path.find_first_of("\\\t\n\r\a\b\f\v") != std::string::npos) {
    help = "write the path with forward slashes: in a prototxt, a backslash starts an escape";
  } else if (!is_utf8(path)) {
    help = "the path is not UTF-8: save the file that names it as UTF-8";
  } else if (!close.empty()) {
    help = cat("did you mean ", fs::path(path).replace_filename(close).string(), '?');
    if (has_combining_marks(close) != has_combining_marks(name))
      help += " Its accents are in another Unicode form: convmv --nfc or --nfd renames files";
  } else if (!advice.empty()) {
    help = advice;
  } else if (fs::path(path).is_relative()) {
    help +=
        ": a relative one counts from the working directory, or from the prototxt that names it";
  }
  throw Error({.code = Code::file_missing,
               .message = cat("the ", what, ' ', path, " does not exist"),
               .help = help,
               .where = {path}});
}

std::string read_file(const std::string& path, std::string_view what) {
  const Descriptor file(path, O_RDONLY);
  const auto fail = [&](int number) {
    require_exists(path, what);
    throw Error({.code = number == EISDIR ? Code::file_corrupt : Code::io_error,
                 .message = cat("cannot read the ", what, ' ', path, ": ", reason(number)),
                 .help = "name a file that you may read",
                 .where = {path}});
  };
  if (file < 0) fail(errno);
  note_input(path);
  std::error_code unknown;
  const uintmax_t size = fs::file_size(path, unknown);
  const size_t most = unknown ? kLargestStream : kLargestFile;
  std::string content(unknown || size > most ? 1 << 16 : size + 1, '\0');
  for (size_t filled = 0;;) {
    if (filled > most || (!unknown && size > most)) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("the ", what, ' ', path, " is larger than ",
                                  unknown ? "256 MiB, the limit for a pipe" : "2 GiB"),
                   .help = unknown ? "save it to a file, and name that"
                                   : "check that this is the file you meant",
                   .where = {path}});
    }
    if (filled == content.size()) content.resize(std::min(2 * filled, most + 1));
    const ssize_t got = read(file, content.data() + filled, content.size() - filled);
    if (got < 0 && errno != EINTR) fail(errno);
    if (got > 0) filled += static_cast<size_t>(got);
    if (got == 0) {
      content.resize(filled);
      return content;
    }
  }
}

std::string read_text(const std::string& path, std::string_view what) {
  std::string text = to_utf8(read_file(path, what), path);
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

void refuse_file(const std::string& path, const std::string& message, const std::string& help) {
  throw Error({.code = Code::file_corrupt, .message = message, .help = help, .where = {path}});
}

std::string start_of_file(const std::string& path, size_t bytes) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  std::string start(bytes, '\0');
  start.resize(std::max<ssize_t>(pread(file, start.data(), bytes, 0), 0));
  return start;
}

std::string resolve_path(const std::string& path, const std::string& anchor) {
  std::error_code error;
  if (fs::exists(path, error)) return path;
  const fs::path beside = fs::path(anchor).parent_path() / path;
  return fs::exists(beside, error) ? beside.string() : path;
}

void require_writable_place(const std::string& path, int64_t largest, int64_t total) {
  require_no_input(path);
  if (is_stream(path)) return;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail_write(path, EISDIR);
  fs::path existing = folder_of(path);
  while (!fs::exists(existing, ignored) && existing != folder_of(existing))
    existing = folder_of(existing);
  if (!fs::is_directory(existing, ignored)) {
    throw Error(
        {.code = Code::io_error,
         .message = cat("cannot write ", path, ": ", existing.string(), " is a file, not a folder"),
         .help = "rename that file, or choose another folder",
         .where = {existing.string()}});
  }
  if (access(existing.c_str(), W_OK | X_OK) != 0) fail_write(path, errno);
  struct rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(largest) > limit.rlim_cur)
    fail_write(path, EFBIG);
  struct statvfs disk = {};
  if (statvfs(existing.c_str(), &disk) != 0 || disk.f_blocks == 0) return;  // it does not tell
  if (fs::path(temporary_name(path)).filename().string().size() > disk.f_namemax)
    fail_write(path, ENAMETOOLONG);
  if (static_cast<uint64_t>(total) >
      (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize)
    fail_write(path, ENOSPC);
}

void require_writable(const std::string& path) {
  require_writable_place(path);
  if (is_stream(path)) return;
  create_folder_of(path);
  const std::string probe = temporary_name(path);
  const Descriptor file(probe, O_WRONLY | O_CREAT | O_TRUNC);
  const bool written = file >= 0 && file.write_all("probe");
  const int number = errno;
  unlink(probe.c_str());
  if (!written) fail_write(path, number);
}

void write_file(const std::string& path, std::string_view content) {
  require_no_input(path);
  if (is_stream(path)) {
    const Descriptor stream(path, O_WRONLY | O_APPEND);
    if (stream < 0 || !stream.write_all(content)) fail_write(path, errno);
    return;
  }
  create_folder_of(path);
  const std::string part = temporary_name(path);
  const Descriptor file(part, O_WRONLY | O_CREAT | O_TRUNC);
  if (file < 0 || !file.write_all(content) || fsync(file) != 0 ||
      rename(part.c_str(), path.c_str()) != 0) {
    const int number = errno;
    unlink(part.c_str());
    fail_write(path, number);
  }
  const Descriptor folder(folder_of(path), O_RDONLY | O_DIRECTORY);
  if (folder >= 0) fsync(folder);  // some network file systems refuse; the file itself is safe
}

}  // namespace mini
