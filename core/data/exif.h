// Cameras store a photo as the sensor lay, and note in its EXIF block how to turn it.
#pragma once

#include "core/data/image.h"

namespace mini {

std::string_view exif_of_jpeg(std::string_view file);  // empty if it has none

// As a viewer shows it. A damaged block counts as none, as it does for viewers.
Image upright(Image image, std::string_view exif);

}  // namespace mini
