// Tests a layer in one line:
//   EXPECT_EQ(mini::check_layer("type: 'FocalLoss'", {{4, 5}, {4}}), "");
#pragma once

#include <string>
#include <vector>

#include "core/tensor/shape.h"

namespace mini {

struct CheckOptions {
  int tops = 1;
  bool on_gpu = true;       // also compare the GPU with the CPU, where there is a GPU
  double tolerance = 1e-2;  // of a gradient against finite differences
};

// `layer` is the inside of a layer block, without bottoms and tops. Bottoms of these shapes are
// filled with seeded random values that meet the layer's contracts, and so are its weights.
//
// Audits it as debug mode does, on the CPU and the GPU, and in bf16 too if it takes that. Returns
// the first error or warning, or "". With no GPU it warns, or fails under MINI_REQUIRE_GPU=1.
std::string check_layer(const std::string& layer, const std::vector<Shape>& bottoms,
                        const CheckOptions& options = {});

}  // namespace mini
