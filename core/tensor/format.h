// How a tensor lies in memory: its shape, element type and layout.
#pragma once

#include <string>
#include <type_traits>

#include "core/base/halves.h"
#include "core/tensor/shape.h"

namespace mini {

enum class Type : uint8_t { f32, bf16, i32, u8, fp16 };

// Channels-last moves axis 1 to the end: N, H, W, C.
enum class Layout : uint8_t { plain, channels_last };

MINI_KERNEL constexpr bool is_narrow(Type type) { return type == Type::bf16 || type == Type::fp16; }

MINI_KERNEL constexpr bool is_real(Type type) { return type == Type::f32 || is_narrow(type); }

MINI_KERNEL constexpr int size_of(Type type) {
  return type == Type::u8 ? 1 : is_narrow(type) ? 2 : 4;
}

const char* name_of(Type type);

template <class T>
constexpr Type type_of() {
  using Bare = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Bare, float>) return Type::f32;
  if constexpr (std::is_same_v<Bare, Bf16>) return Type::bf16;
  if constexpr (std::is_same_v<Bare, Fp16>) return Type::fp16;
  if constexpr (std::is_same_v<Bare, int32_t>) return Type::i32;
  return Type::u8;  // a struct lies in a tensor of bytes
}

struct Format {
  Shape shape;
  Type type = Type::f32;
  Layout layout = Layout::plain;

  int64_t bytes() const { return shape.count() * size_of(type); }

  // With one channel or one pixel the two layouts are the same bytes.
  bool lies_as(Layout other) const;

  std::vector<int64_t> strides() const;                 // of Caffe's axes, in elements
  std::vector<int64_t> index_at(int64_t offset) const;  // in Caffe's axes
  std::string str() const;

  bool operator==(const Format&) const = default;
};

}  // namespace mini
