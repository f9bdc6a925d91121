#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>

namespace mini {

// An open file, or -1 with the reason in errno.
class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const std::string& path, int flags)
      : fd_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  operator int() const { return fd_; }

  bool write_all(std::string_view content) const {
    while (!content.empty()) {
      const ssize_t done = write(fd_, content.data(), content.size());
      if (done < 0 && errno != EINTR) return false;
      if (done > 0) content.remove_prefix(static_cast<size_t>(done));
    }
    return true;
  }

  // False if the file ends first.
  bool read_at(int64_t offset, void* to, int64_t bytes) const {
    for (int64_t filled = 0; filled < bytes;) {
      const ssize_t got =
          pread(fd_, static_cast<char*>(to) + filled, bytes - filled, offset + filled);
      if (got == 0 || (got < 0 && errno != EINTR)) return false;
      if (got > 0) filled += got;
    }
    return true;
  }

 private:
  int fd_;
};

}  // namespace mini
