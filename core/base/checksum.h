#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace mini {

// CRC-32, as in gzip.
inline uint32_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace mini
