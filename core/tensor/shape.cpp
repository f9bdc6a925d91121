#include "core/tensor/shape.h"

#include <limits>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {

int64_t Shape::operator[](int axis) const {
  MINI_CHECK(axis >= 0 && axis < rank());
  return dims_[axis];
}

int64_t Shape::count(int first, int last) const {
  int64_t product = 1;
  for (int axis = first; axis < last; ++axis) {
    if (__builtin_mul_overflow(product, (*this)[axis], &product)) {
      product = std::numeric_limits<int64_t>::max();
    }
  }
  return product;
}

Shape Shape::slice(int first, int last) const {
  MINI_CHECK(0 <= first && first <= last && last <= rank());
  return Shape(std::vector<int64_t>(dims_.begin() + first, dims_.begin() + last));
}

Shape Shape::with(int axis, int64_t size) const {
  return slice(0, axis) + Shape{size} + slice(axis + 1);
}

Shape operator+(const Shape& a, const Shape& b) {
  Shape both = a;
  both.dims_.insert(both.dims_.end(), b.dims_.begin(), b.dims_.end());
  return both;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << bracketed(shape.dims());
}

}  // namespace mini
