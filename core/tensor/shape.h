// Sizes in Caffe's axis order, whatever the order in memory.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

namespace mini {

class Shape {
 public:
  Shape() = default;  // a scalar
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  const std::vector<int64_t>& dims() const { return dims_; }
  int64_t operator[](int axis) const;

  // The product of the axes in [first, last). It saturates instead of overflowing.
  int64_t count(int first, int last) const;
  int64_t count(int first = 0) const { return count(first, rank()); }

  Shape slice(int first, int last) const;
  Shape slice(int first) const { return slice(first, rank()); }
  Shape with(int axis, int64_t size) const;

  // The axes of `a`, then those of `b`.
  friend Shape operator+(const Shape& a, const Shape& b);
  bool operator==(const Shape&) const = default;

 private:
  std::vector<int64_t> dims_;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace mini
