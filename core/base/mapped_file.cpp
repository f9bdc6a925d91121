#include "core/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "core/base/files.h"

namespace mini {

MappedFile::MappedFile(const std::string& path, std::string_view what) {
  std::error_code unknown;
  const size_t size = std::filesystem::file_size(path, unknown);
  if (const int file = unknown ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) {
    const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (start != MAP_FAILED) mapped_ = {static_cast<const char*>(start), size};
  }
  if (mapped_.empty()) read_ = read_file(path, what);
}

MappedFile::~MappedFile() {
  if (!mapped_.empty()) munmap(const_cast<char*>(mapped_.data()), mapped_.size());
}

}  // namespace mini
