#pragma once

#include <atomic>
#include <mutex>

#include "core/data/image_source.h"
#include "core/formats/image_part.h"

namespace mini {

// A reader that decodes its images, and so saves work if it is told which pixels are wanted.
class PartReader : public ImageReader {
 public:
  virtual Image read_part(int64_t i, const Wanted& wanted) const = 0;
  Image read(int64_t i) const final { return read_part(i, {}); }

 protected:
  // A file is searched for damage once, and again only if its bytes have changed.
  Image decode(int64_t i, std::string_view file, Colour colour, const Wanted& wanted) const {
    if (!wanted) return decode_image(file, colour);
    std::call_once(sized_, [this] { good_ = std::vector<std::atomic<size_t>>(size()); });
    const size_t hash = std::hash<std::string_view>{}(file) | 1;
    Image image = decode_part(file, colour, wanted, good_[i] == hash);
    good_[i] = hash;
    return image;
  }

 private:
  mutable std::once_flag sized_;
  mutable std::vector<std::atomic<size_t>> good_;  // by record: the hash of what was decoded, or 0
};

}  // namespace mini
