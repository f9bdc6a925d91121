// Which part of an image a row shows, and copying that part out of the image and out of its mask.
#pragma once

#include <optional>

#include "core/base/random.h"
#include "core/formats/image.h"

namespace mini {

// In the image's own pixels. With padding it may reach outside them.
struct Window {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

struct Crop {
  struct Resized {
    float min_area = 0;  // as shares of the image's
    float max_area = 0;
    float max_ratio = 0;  // of the longer side to the shorter
    float test_side = 0;  // as a share of the image's shorter side

    bool operator==(const Resized&) const = default;
  };

  int64_t size = 0;  // 0 keeps the image's size
  int64_t pad = 0;
  float pad_label = 0;
  std::optional<Resized> resized;
  bool random = false;  // otherwise central

  bool operator==(const Crop&) const = default;

  // Uses draws 0 and 1, and streams forked from them.
  Window window(const Shape& image, Random draws) const;
};

// These fill `shape`, and scale the window to it where the sizes differ. An image keeps its
// layout, is interpolated, and has `padding`, one value for each channel, around it.
template <class T>
void copy_pixels(const Image& image, const Window& window, const Shape& shape,
                 const std::vector<float>& padding, T* out);

// A mask comes out in C, H, W order, and each of its values is one that it had.
template <class T>
void copy_mask(const Image& mask, const Window& window, const Shape& shape, bool mirrored,
               float padding, T* out);

}  // namespace mini
