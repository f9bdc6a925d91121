#include "core/tensor/array.h"

#include "core/base/error.h"

namespace mini {
namespace {

// Calls move(position in Caffe's order, element as stored) for every element.
template <class T, class Byte, class Move>
void walk_as(Byte* bytes, const Format& format, Move move) {
  using Element = std::conditional_t<std::is_const_v<Byte>, const T, T>;
  auto* stored = reinterpret_cast<Element*>(bytes);
  const bool plain = format.lies_as(Layout::plain);
  const int64_t images = plain ? 1 : format.shape[0];
  const int64_t channels = plain ? 1 : format.shape[1];
  const int64_t pixels = format.shape.count(plain ? 0 : 2);
  for (int64_t n = 0; n < images; ++n) {
    for (int64_t p = 0; p < pixels; ++p) {
      for (int64_t c = 0; c < channels; ++c) move((n * channels + c) * pixels + p, *stored++);
    }
  }
}

template <class Byte, class Move>
void walk(Byte* bytes, const Format& format, Move move) {
  switch (format.type) {
    case Type::f32: return walk_as<float>(bytes, format, move);
    case Type::bf16: return walk_as<Bf16>(bytes, format, move);
    case Type::fp16: return walk_as<Fp16>(bytes, format, move);
    case Type::i32: return walk_as<int32_t>(bytes, format, move);
    case Type::u8: return walk_as<uint8_t>(bytes, format, move);
  }
}

}  // namespace

std::vector<std::byte> encode(const Array& array, const Format& format) {
  MINI_CHECK(static_cast<int64_t>(array.values.size()) == format.shape.count());
  std::vector<std::byte> bytes(format.bytes());
  walk(bytes.data(), format,
       [&]<class T>(int64_t i, T& to) { to = static_cast<T>(array.values[i]); });
  return bytes;
}

Array decode(const std::vector<std::byte>& bytes, const Format& format) {
  MINI_CHECK(static_cast<int64_t>(bytes.size()) == format.bytes());
  Array array = Array::zeros(format.shape);
  walk(bytes.data(), format,
       [&](int64_t i, auto from) { array.values[i] = static_cast<float>(from); });
  return array;
}

}  // namespace mini
