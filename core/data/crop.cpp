#include "core/data/crop.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

namespace mini {
namespace {

// An image as planes of rows of pixels: one plane of `depth` channels, or one plane a channel.
template <class From>
struct Planes {
  explicit Planes(const Image& image)
      : data(static_cast<const From*>(image.pixels)),
        count(image.interleaved ? 1 : image.channels),
        depth(image.channels / count),
        height(image.height),
        width(image.width) {}

  const From* at(int64_t plane, int64_t y, int64_t x) const {
    return data + ((plane * height + y) * width + x) * depth;
  }

  const From* data;
  int64_t count, depth, height, width;
};

template <class T>
T stored(float x) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(std::rint(std::min(255.0F, std::max(0.0F, x))));
  return static_cast<T>(x);
}

template <class From, class To>
void copy_unscaled(const Planes<From>& in, const Window& w, const std::vector<float>& padding,
                   To* out) {
  if (w.top == 0 && w.left == 0 && w.height == in.height && w.width == in.width) {
    std::copy_n(in.data, in.count * in.height * in.width * in.depth, out);
    return;
  }
  const int64_t first = std::clamp<int64_t>(w.left, 0, in.width);
  const int64_t inside = std::clamp<int64_t>(w.left + w.width, 0, in.width) - first;
  const int64_t before = std::clamp<int64_t>(-w.left, 0, w.width);
  for (int64_t plane = 0; plane < in.count; ++plane) {
    const auto pad = [&](int64_t pixels) {
      for (int64_t i = 0; i < pixels * in.depth; ++i)
        *out++ = stored<To>(padding[plane + i % in.depth]);
    };
    for (int64_t y = w.top; y < w.top + w.height; ++y) {
      if (y < 0 || y >= in.height) {
        pad(w.width);
        continue;
      }
      pad(before);
      out = std::copy_n(in.at(plane, y, first), inside * in.depth, out);
      pad(w.width - before - inside);
    }
  }
}

// The two pixels around the centre of output pixel i, and the weight of the second.
struct Between {
  Between(int64_t i, int64_t outputs, int64_t start, int64_t length) {
    const float scale = static_cast<float>(length) / static_cast<float>(outputs);
    const float centre = std::max((static_cast<float>(i) + 0.5F) * scale - 0.5F, 0.0F);
    const auto whole = static_cast<int64_t>(centre);
    low = start + whole;
    high = start + std::min(whole + 1, length - 1);
    weight = centre - static_cast<float>(whole);
  }

  float of(float a, float b) const { return a + weight * (b - a); }

  int64_t low, high;
  float weight;
};

// Scales rows of pixels to another width. Four channels are done at once, whether or not a pixel
// has them, so each row has room for that at its end.
class RowScaler {
 public:
  RowScaler(int64_t from, int64_t to, int64_t depth) : depth_(depth), row_(from * depth + kLanes) {
    for (int64_t x = 0; x < to; ++x) {
      Between& column = columns_.emplace_back(x, to, 0, from);
      column.low *= depth;
      column.high *= depth;
    }
  }

  template <class From>
  void scale(const From* pixels, std::vector<float>& scaled) {
    std::copy_n(pixels, row_.size() - kLanes, row_.data());
    scaled.resize(columns_.size() * depth_ + kLanes);
    // The last channels come first, since what they write beyond a pixel belongs to the next.
    for (int64_t depth = depth_, c = (depth - 1) / kLanes * kLanes; c >= 0; c -= kLanes) {
      const float* from = &row_[c];
      float* to = &scaled[c];
      for (const Between& x : columns_) {
        const Lanes low = lanes_at(from + x.low);
        const Lanes mixed = low + x.weight * (lanes_at(from + x.high) - low);
        std::memcpy(to, &mixed, sizeof mixed);
        to += depth;
      }
    }
  }

 private:
  static constexpr int64_t kLanes = 4;
  using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

  static Lanes lanes_at(const float* first) {
    Lanes lanes;
    std::memcpy(&lanes, first, sizeof lanes);
    return lanes;
  }

  int64_t depth_;
  std::vector<float> row_;
  std::vector<Between> columns_;
};

template <class From, class To>
void copy_scaled(const Planes<From>& in, const Window& w, const Shape& shape, To* out) {
  const int64_t length = shape[2] * in.depth;
  RowScaler scaler(w.width, shape[2], in.depth);
  std::array<std::vector<float>, 2> scaled;  // an even row and an odd one, each made only once
  for (int64_t plane = 0; plane < in.count; ++plane) {
    std::array<int64_t, 2> held{-1, -1};
    const auto scaled_row = [&](int64_t y) {
      if (std::exchange(held[y % 2], y) != y) scaler.scale(in.at(plane, y, w.left), scaled[y % 2]);
      return scaled[y % 2].data();
    };
    for (int64_t row = 0, rows = shape[1]; row < rows; ++row, out += length) {
      const Between y(row, rows, w.top, w.height);
      const float* upper = scaled_row(y.low);
      const float* lower = scaled_row(y.high);
      for (int64_t i = 0; i < length; ++i) out[i] = stored<To>(y.of(upper[i], lower[i]));
    }
  }
}

template <class Body>
void with_planes(const Image& image, const Body& body) {
  image.floats ? body(Planes<float>(image)) : body(Planes<uint8_t>(image));
}

// An area and a ratio are drawn until they fit; the ratio's logarithm is uniform.
std::pair<int64_t, int64_t> resized_sides(const Crop::Resized& r, int64_t height, int64_t width,
                                          Random draws) {
  constexpr int kTries = 10;
  for (int i = 0; i < kTries; ++i) {
    const Random pair = draws.fork(i);
    const float share = r.min_area + (r.max_area - r.min_area) * pair.uniform(0);
    const float area = share * static_cast<float>(height * width);
    const float ratio = std::pow(r.max_ratio, 2 * pair.uniform(1) - 1);
    const int64_t h = std::lround(std::sqrt(area / ratio));
    const int64_t w = std::lround(std::sqrt(area * ratio));
    if (h >= 1 && w >= 1 && h <= height && w <= width) return {h, w};
  }
  return {std::min(height, width), std::min(height, width)};
}

}  // namespace

Window Crop::window(const Shape& image, Random draws) const {
  Window w{.height = size > 0 ? size : image[1], .width = size > 0 ? size : image[2]};
  if (resized && random) {
    std::tie(w.height, w.width) = resized_sides(*resized, image[1], image[2], draws);
  } else if (resized) {
    const auto shorter = static_cast<float>(std::min(image[1], image[2]));
    w.height = w.width = std::max<int64_t>(std::lround(resized->test_side * shorter), 1);
  }
  const auto offset = [&](int draw, int64_t slack) {
    return (random ? draws.below(draw, slack + 1) : slack / 2) - pad;
  };
  w.top = offset(0, image[1] + 2 * pad - w.height);
  w.left = offset(1, image[2] + 2 * pad - w.width);
  return w;
}

template <class T>
void copy_pixels(const Image& image, const Window& window, const Shape& shape,
                 const std::vector<float>& padding, T* out) {
  with_planes(image, [&](const auto& in) {
    window.height == shape[1] && window.width == shape[2] ? copy_unscaled(in, window, padding, out)
                                                          : copy_scaled(in, window, shape, out);
  });
}

template <class T>
void copy_mask(const Image& mask, const Window& window, const Shape& shape, bool mirrored,
               float padding, T* out) {
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  std::vector<int64_t> xs(columns);
  for (int64_t i = 0; i < columns; ++i)
    xs[mirrored ? columns - 1 - i : i] = window.left + nearest_pixel(i, window.width, columns);
  with_planes(mask, [&](const auto& in) {
    for (int64_t c = 0; c < mask.channels; ++c) {
      const int64_t plane = c / in.depth;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t y = window.top + nearest_pixel(row, window.height, rows);
        for (const int64_t x : xs) {
          const bool inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
          *out++ = static_cast<T>(inside ? in.at(plane, y, x)[c % in.depth] : padding);
        }
      }
    }
  });
}

template void copy_pixels(const Image&, const Window&, const Shape&, const std::vector<float>&,
                          uint8_t*);
template void copy_pixels(const Image&, const Window&, const Shape&, const std::vector<float>&,
                          float*);
template void copy_mask(const Image&, const Window&, const Shape&, bool, float, uint8_t*);
template void copy_mask(const Image&, const Window&, const Shape&, bool, float, float*);

}  // namespace mini
