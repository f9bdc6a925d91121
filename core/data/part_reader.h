#pragma once

#include "core/data/image_source.h"
#include "core/formats/image_part.h"

namespace mini {

// A reader that decodes its images, and so saves work if it is told which pixels are wanted.
class PartReader : public ImageReader {
 public:
  virtual Image read_part(int64_t i, const Wanted& wanted) const = 0;
  Image read(int64_t i) const final { return read_part(i, {}); }
};

}  // namespace mini
