// A tensor of an ONNX graph as the importer knows it: a constant, or elements of one of our blobs.
//
// Operators that only move elements do the same to either kind, to values or to positions in the
// blob. So a chain of them costs no layer until something needs its result.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "core/net/onnx_writer.h"

namespace mini {

// Of a constant that is worked out, and of a blob whose elements are moved.
inline constexpr int64_t kMostTracked = int64_t{1} << 26;

// Weights stay floats, and positions and sizes need doubles.
struct Numbers {
  std::vector<double> wide;
  std::vector<float> narrow;
  std::optional<double> all;  // in place of either

  double operator[](int64_t i) const { return all ? *all : wide.empty() ? narrow[i] : wide[i]; }
};

struct Given {
  Shape shape;
  std::shared_ptr<const Numbers> numbers;  // null for all of a blob, in its order
  int blob = -1;
  bool integral = false;
  std::string name;     // of the stored tensor that it comes from
  bool learnt = false;  // if that holds floats

  // If each element follows from one of an input of whole numbers: which, and its values where that
  // one is 0 and 1. This is how an attention's mask is found.
  std::shared_ptr<const Given> source;
  std::array<double, 2> at_bit = {0, 1};

  static Given constant(const Shape& shape, std::vector<double> values, bool integral = false);

  bool is_constant() const { return blob < 0; }
  int rank() const { return shape.rank(); }
  int64_t count() const { return shape.count(); }
  int64_t dim(int axis) const;  // a negative axis counts from the end; refuses one that it lacks
  int axis(int64_t given) const;
  double operator[](int64_t i) const { return numbers ? (*numbers)[i] : static_cast<double>(i); }

  Integers integers() const;              // refuses unless it is constant
  std::optional<double> uniform() const;  // the one value of a constant that is not to be trained

  Given reshaped(const Shape& other) const;
  Given picked(const Shape& other, const Integers& positions) const;
  Given stepped(const Shape& other, const Integers& strides, int64_t first = 0) const;
  Given expanded(const Shape& other) const;
  Given transposed(const Integers& order) const;
  Given sliced(int along, int64_t first, int64_t size, int64_t step = 1) const;
  Given taken(int along, const Integers& indices) const;

  // Of a constant: with the size 1 on each axis along which it only repeats, and so many axes.
  Given shrunk(int axes) const;
};

// Ends the import of one node, or one attempt at it.
struct Refusal {
  std::string reason;
};
void require(bool condition, std::string_view reason);

int64_t tracked_count(const Shape& shape);  // refuses more than kMostTracked
Integers strides_of(const Shape& shape);
Integers positions_of(const Shape& shape, const Integers& strides, int64_t first);
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace mini
