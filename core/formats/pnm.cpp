// P1 to P6: a few numbers in text, and then the samples in text or as bytes. Netpbm's own library
// is partly under the GPL and keeps its errors in globals, and others read only P5 and P6.
#include <charconv>
#include <cmath>

#include "core/formats/codecs.h"

namespace mini {
namespace {

// A bitmap's digits need no space between them.
int64_t take_number(std::string_view& rest, size_t most_digits = 10) {
  while (!rest.empty() &&
         (rest[0] == '#' || std::isspace(static_cast<unsigned char>(rest[0])) != 0))
    rest.remove_prefix(rest[0] == '#' ? std::min(rest.find('\n'), rest.size()) : 1);
  uint32_t number = 0;
  const std::string_view digits = rest.substr(0, most_digits);
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (status != std::errc{}) refuse_image("the PNM cannot be decoded whole: a number is missing");
  rest.remove_prefix(end - rest.data());
  return number;
}

}  // namespace

Decoded decode_pnm(std::string_view file) {
  const bool text = file[1] <= '3';
  const int kind = (file[1] - '1') % 3;  // a bitmap, grey or colour
  std::string_view rest = file.substr(2);
  const int64_t width = take_number(rest);
  const int64_t height = take_number(rest);
  const int64_t white = kind == 0 ? 1 : take_number(rest);
  if (width < 1 || height < 1 || white < 1 || white > UINT16_MAX)
    refuse_image("the PNM cannot be decoded whole: its header is damaged");
  require_image_size(height, width);
  const bool deep = white > UINT8_MAX;
  const int64_t channels = kind == 2 ? 3 : 1;
  const int64_t row_bytes =
      kind == 0 && !text ? (width + 7) / 8 : width * channels * (deep ? 2 : 1);
  if (std::ssize(rest) <= height * row_bytes)
    refuse_image("the PNM cannot be decoded whole: the file ends early");

  const auto byte = [&](int64_t i) -> int64_t { return static_cast<uint8_t>(rest[1 + i]); };
  Image image = blank_image(channels, height, width, deep);
  for (int64_t i = 0; i < channels * height * width; ++i) {
    const int64_t level =
        text        ? take_number(rest, kind == 0 ? 1 : 10)
        : kind == 0 ? byte(i / width * row_bytes + i % width / 8) >> (7 - i % width % 8) & 1
        : deep      ? byte(2 * i) << 8 | byte(2 * i + 1)
                    : byte(i);
    const double share = static_cast<double>(std::min(level, white)) / static_cast<double>(white);
    const double value = 255 * (kind == 0 ? 1 - share : share);  // in a bitmap 1 is black
    if (deep) samples_of<float>(image)[i] = static_cast<float>(value);
    if (!deep) image.storage[i] = static_cast<uint8_t>(std::lrint(value));
  }
  swap_red_and_blue(image);
  return {std::move(image)};
}

}  // namespace mini
