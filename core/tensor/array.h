// Floats on the host in Caffe's order: what files hold and what callers see.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "core/tensor/format.h"

namespace mini {

struct Array {
  Shape shape;
  std::vector<float> values;

  static Array zeros(const Shape& shape) { return {shape, std::vector<float>(shape.count())}; }
  bool operator==(const Array&) const = default;
};

using Arrays = std::map<std::string, Array>;  // by blob

// Between an array and the bytes of a tensor of any format.
std::vector<std::byte> encode(const Array& array, const Format& format);
Array decode(const std::vector<std::byte>& bytes, const Format& format);

}  // namespace mini
