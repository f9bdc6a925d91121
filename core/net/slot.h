#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace mini {

enum class Role : uint8_t { bottom, top, param, scratch, batch, bottom_diff, top_diff, param_diff };

// Names one argument of a layer: its bottom 0, or the gradient of its parameter 1.
struct Slot {
  Role role = Role::bottom;
  int index = 0;

  Slot diff() const;
  Slot primal() const;      // the slot that this is the gradient of, or else itself
  std::string str() const;  // as a layer would ask for it: "bottom_diff(0)"
  auto operator<=>(const Slot&) const = default;
};

}  // namespace mini
