#pragma once

#include <string>

#include "core/data/image.h"

namespace mini {

// The bytes of a Datum that holds this image, which must be in C, H, W order.
std::string to_datum(const Image& image);

}  // namespace mini
