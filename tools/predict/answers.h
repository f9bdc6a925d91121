// What mini_run makes of a net's answers to images.
#pragma once

#include "tools/predict/predictor.h"

namespace mini {

// Both go on past an image that cannot be used, name it, and throw once the rest is done. `top` is
// how many classes to give for each image.
void print_answers(Predictor& predictor, std::optional<int64_t> top);
void write_answers(Predictor& predictor, std::optional<int64_t> top, const std::string& folder);

}  // namespace mini
