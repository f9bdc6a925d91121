// How one row's image is turned, scaled, recoloured and partly erased. The host draws it, and the
// data layer's kernel applies it.
#pragma once

#include <cmath>

#include "core/base/portable.h"

namespace mini {

struct alignas(16) Variation {
  // From a pixel of the result to its place in the image, both counted from the centre, as y and x.
  float warp[4] = {1, 0, 0, 1};

  // A matrix over three channels; any other count of them takes its first entry. Then the shift is
  // added, and the result is kept from `low` to `high`.
  float colours[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
  float shift = 0;
  float low = -INFINITY;
  float high = INFINITY;

  float erased[4] = {};  // top, left, bottom, right

  struct Place {
    float y, x;
  };

  // The image is mirrored at its edges, so that each pixel of a mask has a true label.
  MINI_KERNEL Place source(int64_t y, int64_t x, int64_t height, int64_t width) const {
    const auto rows = static_cast<float>(height);
    const auto columns = static_cast<float>(width);
    const float v = static_cast<float>(y) + 0.5F - rows / 2;
    const float h = static_cast<float>(x) + 0.5F - columns / 2;
    return {reflected(warp[0] * v + warp[1] * h + rows / 2, rows),
            reflected(warp[2] * v + warp[3] * h + columns / 2, columns)};
  }
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): a reflected place is inside the image
  MINI_KERNEL static int64_t nearest(float place) { return static_cast<int>(place + 0.5F); }

  // Calls give(c, value) for each channel of one pixel of the result; read(c, y, x) has the image.
  template <class Read, class Give>
  MINI_KERNEL void pixel(Place at, bool blends, int64_t channels, const Read& read,
                         const Give& give) const {
    const int top = static_cast<int>(blends ? at.y : at.y + 0.5F);
    const int left = static_cast<int>(blends ? at.x : at.x + 0.5F);
    const float down = blends ? at.y - static_cast<float>(top) : 0;
    const float across = blends ? at.x - static_cast<float>(left) : 0;
    const auto sample = [&](int64_t c) {
      const auto along = [&](int y) {
        const float first = read(c, y, left);
        return across > 0 ? first + across * (read(c, y, left + 1) - first) : first;
      };
      const float upper = along(top);
      return down > 0 ? upper + down * (along(top + 1) - upper) : upper;
    };
    const auto finish = [&](int64_t c, float value) {
      give(c, lesser(greater(value + shift, low), high));
    };
    if (channels != 3) {
      for (int64_t c = 0; c < channels; ++c) finish(c, colours[0] * sample(c));
      return;
    }
    const float in[3] = {sample(0), sample(1), sample(2)};
    MINI_UNROLL
    for (int c = 0; c < 3; ++c)
      finish(c, colours[3 * c] * in[0] + colours[3 * c + 1] * in[1] + colours[3 * c + 2] * in[2]);
  }

  MINI_KERNEL bool erases(int64_t y, int64_t x) const {
    const auto v = static_cast<float>(y);
    const auto h = static_cast<float>(x);
    return v >= erased[0] && h >= erased[1] && v < erased[2] && h < erased[3];
  }

 private:
  // From a distance to the first edge, to a place among the pixels' centres.
  MINI_KERNEL static float reflected(float edge, float size) {
    const float turn = edge - 2 * size * floorf(edge / (2 * size));
    return lesser(greater(lesser(turn, 2 * size - turn) - 0.5F, 0.0F), size - 1);
  }
};

}  // namespace mini
