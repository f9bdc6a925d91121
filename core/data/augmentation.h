// The random changes to an image that a transform_param asks for, besides its crop and mirror.
#pragma once

#include "core/base/random.h"
#include "core/config/options.h"
#include "core/data/variation.h"
#include "core/formats/image.h"

namespace mini {

struct Augmentation {
  float brightness = 0, contrast = 0, saturation = 0, hue = 0;
  float degrees = 0;
  float scale = 0;
  float erasing = 0;  // a probability

  static Augmentation from(const Options& transform);

  bool operator==(const Augmentation&) const = default;
  bool any() const { return *this != Augmentation{}; }
  bool moves() const { return degrees > 0 || scale > 0; }

  // Each part has its own draws, so that a mask in another layer can take the same turn.
  Variation draw(Random draws, const Image& image, bool rgb) const;
};

}  // namespace mini
