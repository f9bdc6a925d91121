#include "core/tensor/format.h"

#include "core/base/text.h"

namespace mini {

const char* name_of(Type type) {
  constexpr const char* kNames[] = {"f32", "bf16", "i32", "u8", "fp16"};
  return kNames[static_cast<int>(type)];
}

bool Format::lies_as(Layout other) const {
  return layout == other || shape.rank() < 3 || shape[1] == 1 || shape.count(2) == 1;
}

std::vector<int64_t> Format::strides() const {
  std::vector<int64_t> strides(shape.rank());
  const bool moved = !lies_as(Layout::plain);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = shape.count(axis + 1) * (moved && axis > 1 ? shape[1] : 1);
  }
  if (moved) strides[1] = 1;
  return strides;
}

std::vector<int64_t> Format::index_at(int64_t offset) const {
  std::vector<int64_t> index = strides();
  for (int axis = 0; axis < shape.rank(); ++axis) index[axis] = offset / index[axis] % shape[axis];
  return index;
}

std::string Format::str() const {
  return cat(name_of(type), shape, lies_as(Layout::plain) ? "" : " channels-last");
}

}  // namespace mini
