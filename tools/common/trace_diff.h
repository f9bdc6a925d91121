// The first place where two traces differ.
#pragma once

#include <optional>
#include <string>

namespace mini {

struct Comparison {
  bool differs = false;
  std::string text;
};

// A difference is |a - b| / max(|a|, |b|). By default the tolerance follows the coarser precision.
Comparison compare_traces(const std::string& path_a, const std::string& path_b,
                          std::optional<double> tolerance);

}  // namespace mini
