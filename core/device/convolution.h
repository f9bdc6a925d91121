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

  // If this is a 3x3 convolution of images in narrow groups, which a GPU has our own kernels for:
  // the least of 16, 32 and 48 channels that holds whole groups. Otherwise 0.
  int slab() const {
    const int64_t width = in_channels / groups;
    const bool usual = kernel == Axes{1, 3, 3} && pad == Axes{0, 1, 1} &&
                       dilation == Axes{1, 1, 1} && in[0] == 1 && stride[1] == stride[2] &&
                       stride[1] <= 2;
    if (!usual || groups == 1 || in_channels != out_channels || in_channels % 8 != 0 ||
        width % 2 != 0)
      return 0;
    return 16 % width == 0 ? 16 : width == 32 ? 32 : 48 % width == 0 ? 48 : 0;
  }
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

  // If given, the result is 0 wherever `mask` is not positive. Then its channels, and their
  // squares, are added up as a Kernel's partial sums in f32. A mask comes with `sums` alone.
  Tensor mask, sums, squares;

  int64_t channels() const { return result == Result::y ? shape.out_channels : shape.in_channels; }
  const Tensor& output() const { return result == Result::y ? y : result == Result::x ? x : w; }
};

}  // namespace mini
