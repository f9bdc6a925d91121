// Whether a net is being trained or tested. Layers such as Dropout differ between the two.
#pragma once

#include <cstdint>

namespace mini {

enum class Phase : uint8_t { train, test };

inline const char* name_of(Phase phase) { return phase == Phase::train ? "train" : "test"; }

}  // namespace mini
