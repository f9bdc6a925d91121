#include "core/tensor/array_view.h"

namespace mini {

int size_of(Element element) {
  constexpr int kSizes[] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8};
  return kSizes[static_cast<int>(element)];
}

ArrayView ArrayView::of(Array array) {
  const auto held = std::make_shared<Array>(std::move(array));
  return {.data = held->values.data(), .shape = held->shape, .owner = held};
}

ArrayView ArrayView::of(void* data, const Format& format) {
  constexpr Element kByType[] = {Element::f32, Element::bf16, Element::i32, Element::u8,
                                 Element::fp16};
  return {data, format.shape, format.strides(), kByType[static_cast<int>(format.type)]};
}

std::vector<int64_t> ArrayView::all_strides() const {
  return strides.empty() ? Format{shape}.strides() : strides;
}

}  // namespace mini
