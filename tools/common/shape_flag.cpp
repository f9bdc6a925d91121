#include "tools/common/shape_flag.h"

#include <algorithm>
#include <charconv>

#include "core/base/text.h"

namespace mini {

std::map<std::string, Shape> read_shapes(const Words& pairs) {
  std::map<std::string, Shape> shapes;
  for (const std::string& pair : pairs) {
    const auto refuse = [&] {
      usage_error(cat("--shape cannot be \"", pair, '"'),
                  "write the blob and its sizes, as in --shape data=1,3,224,224");
    };
    const size_t equals = pair.rfind('=');
    if (equals == std::string::npos) refuse();
    std::vector<int64_t> dims;
    const std::string sizes = pair.substr(equals + 1);
    for (const std::string& size : split(sizes, ',')) {
      const char* end = size.data() + size.size();
      if (std::from_chars(size.data(), end, dims.emplace_back()).ptr != end || dims.back() < 1)
        refuse();
    }
    if (std::ssize(dims) != std::ranges::count(sizes, ',') + 1) refuse();
    if (!shapes.emplace(pair.substr(0, equals), Shape(dims)).second)
      usage_error(cat("--shape names ", pair.substr(0, equals), " twice"), "give each blob once");
  }
  return shapes;
}

}  // namespace mini
