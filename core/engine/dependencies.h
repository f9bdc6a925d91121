// Which steps of a graph must wait for which, judged by the memory they touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mini {

struct Footprint {
  struct Range {
    const std::byte* start;
    int64_t bytes;
    bool written;
  };

  std::vector<Range> ranges;
  bool barrier = false;
};

// For each step, the earlier ones that it must follow, less those that the others imply.
std::vector<std::vector<int>> find_dependencies(std::vector<Footprint> steps);

}  // namespace mini
