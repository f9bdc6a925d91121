// A convolution, or one of its two gradients, as a device is asked for it.
#pragma once

#include <array>

#include "core/tensor/tensor.h"

namespace mini {

// Always three spatial axes: depth, height, width. Those that a layer lacks have size 1.
struct ConvShape {
  using Axes = std::array<int64_t, 3>;

  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  Axes in = {1, 1, 1};
  Axes out = {1, 1, 1};
  Axes kernel = {1, 1, 1};
  Axes stride = {1, 1, 1};
  Axes pad = {0, 0, 0};
  Axes dilation = {1, 1, 1};

  static int64_t volume(const Axes& axes) { return axes[0] * axes[1] * axes[2]; }
  double flops() const {
    const int64_t weights = out_channels * volume(kernel) * (in_channels / groups);
    return 2.0 * static_cast<double>(batch * volume(out)) * static_cast<double>(weights);
  }
  std::string str() const;
};

// Of x, w and y, the one named by `result` is computed from the other two: for a gradient, they
// hold gradients where the formula needs them. All are channels-last and of one type.
struct Convolution {
  enum class Result : uint8_t { y, x, w };

  Result result = Result::y;
  ConvShape shape;
  Tensor x, w, y;
  Tensor bias;  // if given, added to y
  bool relu = false;

  const Tensor& output() const { return result == Result::y ? y : result == Result::x ? x : w; }
};

}  // namespace mini
