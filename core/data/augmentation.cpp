#include "core/data/augmentation.h"

#include <algorithm>
#include <numbers>

#include "core/base/text.h"

namespace mini {
namespace {

constexpr float kPi = std::numbers::pi_v<float>;

float up_to(const Options& o, std::string_view field, float most, const std::string& meaning) {
  const float value = o.real(field);
  if (value < 0 || value > most)
    o.refuse(field, cat(field, " is ", value), cat("set it between 0 and ", most, ": ", meaning));
  return value;
}

float either_way(Random draws, int i) { return 2 * draws.uniform(i) - 1; }

std::array<float, 3> luma_weights(bool rgb) {
  return {rgb ? 0.299F : 0.114F, 0.587F, rgb ? 0.114F : 0.299F};
}

// From at most about a thousand pixels.
float mean_grey(const Image& image, bool rgb) {
  const int64_t area = image.height * image.width;
  const int64_t step = area / 1024 | 1;
  const std::array<float, 3> luma = luma_weights(rgb);
  float sum = 0;
  image.visit([&](const auto* values) {
    for (int64_t i = 0; i < area; i += step) {
      for (int64_t c = 0; c < image.channels; ++c) {
        sum +=
            static_cast<float>(values[image.interleaved ? i * image.channels + c : c * area + i]) *
            (image.channels == 3 ? luma[c] : 1 / static_cast<float>(image.channels));
      }
    }
  });
  return sum / static_cast<float>(ceil_div(area, step));
}

// Saturation moves a colour towards its grey, and hue turns it around the axis of the greys.
void draw_colours(const Augmentation& a, Random draws, const Image& image, bool rgb, Variation& v) {
  const float bright = 1 + a.brightness * either_way(draws, 0);
  const float contrast = 1 + a.contrast * either_way(draws, 1);
  const float saturation = 1 + a.saturation * either_way(draws, 2);
  const float turn = 2 * kPi * a.hue * either_way(draws, 3) * (rgb ? 1.0F : -1.0F);
  const float mixed = (1 - std::cos(turn)) / 3;
  const float crossed = std::sin(turn) * std::numbers::inv_sqrt3_v<float>;
  const std::array<float, 3> by_distance = {std::cos(turn) + mixed, mixed - crossed,
                                            mixed + crossed};
  const std::array<float, 3> luma = luma_weights(rgb);
  for (int to = 0; to < 3; ++to) {
    for (int from = 0; from < 3; ++from) {
      v.colours[3 * to + from] =
          bright * contrast *
          (saturation * by_distance[(from - to + 3) % 3] + (1 - saturation) * luma[from]);
    }
  }
  if (a.contrast > 0) v.shift = (1 - contrast) * bright * mean_grey(image, rgb);
  if (!image.floats) {
    v.low = 0;
    v.high = 255;
  }
}

// From 2% to a third of the image, with sides up to 3.3 to 1.
void draw_box(Random draws, const Image& image, Variation& v) {
  const auto height = static_cast<float>(image.height);
  const auto width = static_cast<float>(image.width);
  const float area = height * width * (0.02F + 0.31F * draws.uniform(0));
  const float ratio = std::pow(3.3F, either_way(draws, 1));
  const std::array sides = {std::clamp(std::round(std::sqrt(area * ratio)), 1.0F, height),
                            std::clamp(std::round(std::sqrt(area / ratio)), 1.0F, width)};
  for (int axis = 0; axis < 2; ++axis) {
    v.erased[axis] =
        std::floor(draws.uniform(2 + axis) * ((axis == 0 ? height : width) - sides[axis] + 1));
    v.erased[axis + 2] = v.erased[axis] + sides[axis];
  }
}

}  // namespace

Augmentation Augmentation::from(const Options& transform) {
  const Options colours = transform.child("color_jitter");
  const auto share = [&](const char* field) {
    return up_to(colours, field, 1, "the factor is drawn from 1 minus it to 1 plus it");
  };
  return {
      share("brightness"),
      share("contrast"),
      share("saturation"),
      up_to(colours, "hue", 0.5F, "it is a share of the colour circle"),
      up_to(transform, "random_rotation", 180, "it is the most degrees either way"),
      up_to(transform, "random_scale", 9,
            "the image grows or shrinks by a factor of up to 1 plus it"),
      up_to(transform, "random_erasing", 1, "it is the share of the images that lose a rectangle")};
}

Variation Augmentation::draw(Random draws, const Image& image, bool rgb) const {
  Variation v;
  const float angle = degrees * either_way(draws, 0) * kPi / 180;
  const float factor = std::pow(1 + scale, either_way(draws, 1));
  v.warp[0] = v.warp[3] = factor * std::cos(angle);
  v.warp[1] = factor * std::sin(angle);
  v.warp[2] = -v.warp[1];
  if (brightness + contrast + saturation + hue > 0)
    draw_colours(*this, draws.fork(0), image, rgb, v);
  if (draws.uniform(2) < erasing) draw_box(draws.fork(1), image, v);
  return v;
}

}  // namespace mini
