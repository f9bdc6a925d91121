// How image files become records.
#pragma once

#include <string>

#include "core/formats/image.h"

namespace mini {

struct Decoding {
  int64_t height = 0;  // with `width`, the size that every image is stretched to
  int64_t width = 0;
  int64_t short_side = 0;  // or the shorter side, with the proportions kept
  bool grey = false;
  bool rgb = false;
  int jpeg_quality = 0;  // 0 for records that are stored decoded

  bool operator==(const Decoding&) const = default;
  bool resizes() const { return height > 0 || short_side > 0; }

  Image read(const std::string& path) const;  // upright and at its own size; throws record-invalid
  Image resized(Image image) const;
};

// What is known of how a dataset's records were made. mini_data leaves it in the LMDB's folder.
struct Provenance {
  Decoding decoding;
  bool from_files = false;  // and not from arrays
  bool floats = false;      // some record may hold them
  std::optional<bool> one_size;

  static Provenance read(const std::string& database);  // knows nothing, if there is no such file
  void write(const std::string& database) const;
};

}  // namespace mini
