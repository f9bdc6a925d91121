// Image files in the less usual forms, and what a dataset made from them holds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/convert/planes.h"

namespace mini {

struct PngForm {
  int type = 0;  // PNG_COLOR_TYPE_...
  int bits = 8;
  bool interlaced = false;
  std::string exif;
};

// Entry k of a palette is the grey 255 - k, in which no index can pass for its colour.
std::string png_in(const PngForm& form, int height, int width, const std::vector<int>& samples);

// `format` is a TJPF_..., and `flags` are TJFLAG_...
std::string jpeg_in(int format, int flags, int height, int width,
                    const std::vector<uint8_t>& samples);

std::string exif_block(int orientation, bool big_endian);

// The records in order, with their keys.
std::vector<std::pair<std::string, Planes>> records_in(const std::string& database);

// By what follows the number in their keys.
std::map<std::string, Planes> records_by_name(const std::string& database);

}  // namespace mini
