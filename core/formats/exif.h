// Cameras store a photo as the sensor lay, and note in its EXIF block how to turn it.
#pragma once

#include "core/formats/image_part.h"

namespace mini {

// Empty if it has none.
std::string_view exif_of_jpeg(std::string_view file);
std::string_view exif_of_webp(std::string_view file);

int orientation_in(
    std::string_view exif);  // a damaged block counts as none, as it does for viewers

Image upright(Image image, int turn);  // as a viewer shows it

// Picks from the stored image the pixels that `wanted` picks from the upright one.
Wanted before_turning(Wanted wanted, int turn);

}  // namespace mini
