// A file of any size as bytes that take no heap.
#pragma once

#include <string>
#include <string_view>

namespace mini {

class MappedFile {
 public:
  MappedFile(const std::string& path, std::string_view what);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return mapped_.empty() ? read_ : mapped_; }

 private:
  std::string_view mapped_;
  std::string read_;  // what cannot be mapped, such as a pipe
};

}  // namespace mini
