#pragma once

#include <string>

#include "core/formats/image.h"

namespace mini {

// The bytes of a Datum that holds this image, which must be in C, H, W order.
std::string to_datum(const Image& image);
std::string to_encoded_datum(std::string file, std::optional<float> label);  // from a JPEG or a PNG

}  // namespace mini
