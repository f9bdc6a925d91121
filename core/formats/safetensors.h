// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <functional>

#include "core/base/mapped_file.h"
#include "core/formats/blob_file.h"

namespace mini {

using Metadata = std::map<std::string, std::string>;

bool is_safetensors(const std::string& path);  // by its first bytes; never of a pipe

class Safetensors {
 public:
  struct Entry {
    std::string type;
    Shape shape;
    int64_t first = 0;  // in the data
    int64_t end = 0;
  };

  // Reads the header alone. `what` is the file's role. Throws file-corrupt.
  Safetensors(std::string path, const std::string& what);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  std::string note(const std::string& key) const;  // of the metadata, or ""
  Array read(const std::string& name) const;       // throws unless it holds floats
  Seal seal() const;

 private:
  void read_header(std::string_view header);

  std::string path_;
  MappedFile file_;
  std::string_view data_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

// Floats, which are fetched only when their turn comes.
struct TensorToStore {
  std::string name;
  Shape shape;
  std::function<Array()> fetch;
};

// The metadata gains our version, and a checksum of itself and of the data.
std::string safetensors_bytes(const std::vector<TensorToStore>& tensors, Metadata metadata);

// Metadata is text, so other bytes go in as two digits each.
std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view digits);

Seal seal_of_file(const std::string& path, const std::string& what);  // in either format

}  // namespace mini
