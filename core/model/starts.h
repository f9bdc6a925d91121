#pragma once

#include "core/model/weights_file.h"

namespace mini {

// Weights with no filler are zeros, as in Caffe. Those that are not loaded and could never learn
// from there get a proper start. Gives warnings of that, and of chosen zeros that cannot learn.
std::vector<Report> give_starts(const KeyedNet& keyed, Parameters& parameters);

}  // namespace mini
