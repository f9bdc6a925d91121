#include "tools/convert/contact_sheet.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/random.h"
#include "core/formats/codecs.h"
#include "core/formats/image.h"

namespace mini {
namespace {

using Bgr = std::array<uint8_t, 3>;

constexpr int64_t kGap = 4;
constexpr int64_t kCaption = 14;
constexpr int64_t kCellWidth = ContactSheet::kTile + kGap;
constexpr int64_t kCellHeight = ContactSheet::kTile + kCaption + kGap;

// The digits and the minus sign, in five rows of three dots: an octal digit is a row.
constexpr int kGlyphs[] = {075557, 026227, 071747, 071717, 055711, 074717,
                           074757, 071111, 075757, 075717, 000700};

}  // namespace

ContactSheet::ContactSheet(int64_t tiles)
    : sheet_(blank_image(3, ceil_div(tiles, kColumns) * kCellHeight + kGap,
                         std::min(tiles, kColumns) * kCellWidth + kGap)) {
  constexpr uint8_t kPaper = 232;
  std::fill(sheet_.storage.begin(), sheet_.storage.end(), kPaper);
}

uint8_t* ContactSheet::pixel(int64_t y, int64_t x) {
  y += kGap + tile_ / kColumns * kCellHeight;
  x += kGap + tile_ % kColumns * kCellWidth;
  return &sheet_.storage[(y * sheet_.width + x) * 3];
}

// By the nearest pixels, so that a mask keeps its classes and a small image its grain.
template <class ColourAt>
void ContactSheet::add_tile(const Shape& shape, const ColourAt& colour_at) {
  ++tile_;
  const int64_t longer = std::max(shape[1], shape[2]);
  const int64_t height = std::max<int64_t>(1, shape[1] * kTile / longer);
  const int64_t width = std::max<int64_t>(1, shape[2] * kTile / longer);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const Bgr colour = colour_at(nearest_pixel(y, shape[1], height) * shape[2] +
                                   nearest_pixel(x, shape[2], width));
      std::copy(colour.begin(), colour.end(), pixel(y, x));
    }
  }
}

void ContactSheet::add_image(const Planes& record, bool rgb, const std::string& number) {
  double low = record.bytes.empty() ? INFINITY : 0;
  double high = record.bytes.empty() ? -INFINITY : 255;
  for (const double value : record.floats) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const auto level = [&](int64_t i) -> uint8_t {
    const double share = (record[i] - low) / (high - low);
    return share >= 0 && share <= 1 ? std::lround(share * 255) : 0;
  };
  const int64_t area = record.shape.count(1);
  const bool colour = area > 1 && (record.shape[0] == 3 || record.shape[0] == 4);
  add_tile(area > 1 ? record.shape : Shape{1, 1, record.shape[0]}, [&](int64_t i) {
    if (!colour) return Bgr{level(i), level(i), level(i)};
    return Bgr{level(i + (rgb ? 2 * area : 0)), level(i + area), level(i + (rgb ? 0 : 2 * area))};
  });
  write_number(number);
}

void ContactSheet::add_mask(const Planes& mask) {
  add_tile(mask.shape, [&](int64_t i) { return colour_of_class(mask[i]); });
}

void ContactSheet::write_number(const std::string& number) {
  constexpr int64_t kDot = 2;
  for (int64_t k = 0; k < std::min(std::ssize(number), kTile / (4 * kDot)); ++k) {
    const int glyph = kGlyphs[number[k] == '-' ? 10 : number[k] - '0'];
    for (int64_t y = 0; y < 5 * kDot; ++y) {
      for (int64_t x = 0; x < 3 * kDot; ++x) {
        if ((glyph >> (14 - y / kDot * 3 - x / kDot) & 1) != 0)
          std::fill_n(pixel(kTile + 3 + y, k * 4 * kDot + x), 3, 0);
      }
    }
  }
}

std::string ContactSheet::png() const { return encode_png(sheet_); }

}  // namespace mini
