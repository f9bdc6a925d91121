// Decoding no more of an image than its reader will look at.
#pragma once

#include <functional>

#include "core/formats/image.h"

namespace mini {

// The rows from `top` to before `bottom`, and the columns likewise. It may reach outside its image.
struct Region {
  int64_t top = 0;
  int64_t bottom = 0;
  int64_t left = 0;
  int64_t right = 0;
};

// Picks a region, once the size of the image is known. An empty function stands for all of it.
using Wanted = std::function<Region(int64_t height, int64_t width)>;

// Gives what decode_image() gives and refuses what it refuses, except that the pixels outside the
// region may have any value. A file that is `known_good` is not read beyond the region.
Image decode_part(std::string_view file, Colour colour, const Wanted& wanted, bool known_good);

// The same for a JPEG as it is stored, in grey or BGR.
Image decode_jpeg_part(std::string_view file, bool grey, const Wanted& wanted, bool known_good);

}  // namespace mini
