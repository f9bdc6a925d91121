#include "core/import/given.h"

#include <algorithm>
#include <cmath>

#include "core/base/allowance.h"
#include "core/base/error.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace mini {

void require(bool condition, std::string_view reason) {
  if (!condition) throw Refusal{std::string(reason)};  // NOLINT(*-exception-baseclass)
}

int64_t tracked_count(const Shape& shape) {
#ifdef MINI_FUZZED  // the real limit takes a second, and over ten while a fuzzer counts branches
  constexpr int64_t kMost = kMostTracked >> 8;
#else
  constexpr int64_t kMost = kMostTracked;
#endif
  const auto fits = [](int64_t size) { return size >= 0 && size <= kMost; };
  int64_t room = kMost;
  for (const int64_t size : shape.dims()) room /= std::max<int64_t>(size, 1);
  if (shape.rank() > kMostAxes || !std::ranges::all_of(shape.dims(), fits) || room == 0)
    require(false,
            cat("it would work out the shape ", shape, ", and the limit is ", kMost, " elements"));

  // Results are kept to the end, so a small file can ask for any amount.
  constexpr int64_t kFew = 1 << 16;
  constexpr int64_t kReserve = 32 * kMostTracked;
  if (shape.count() > kFew && free_host_memory() < std::min(256 * shape.count(), kReserve)) {
    throw Error(
        {.code = Code::out_of_memory,
         .message = cat("too little memory is left to work out a tensor of the shape ", shape),
         .help = "import the model for smaller inputs with --shape, or on a larger machine"});
  }
  return shape.count();
}

Integers strides_of(const Shape& shape) {
  Integers strides(shape.rank());
  for (int a = 0; a < shape.rank(); ++a) strides[a] = shape.count(a + 1);
  return strides;
}

Integers positions_of(const Shape& shape, const Integers& strides, int64_t first) {
  Integers all(tracked_count(shape), first);
  int64_t done = 1;
  for (int a = shape.rank() - 1; a >= 0 && !all.empty(); done *= shape[a--]) {
    for (int64_t k = 1; k < shape[a]; ++k) {
      for (int64_t i = 0; i < done; ++i) all[k * done + i] = all[i] + k * strides[a];
    }
  }
  return all;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast(b, a);
  Integers dims = a.dims();
  for (int i = 0; i < b.rank(); ++i) {
    int64_t& size = dims[a.rank() - b.rank() + i];
    require(size == b[i] || size == 1 || b[i] == 1,
            cat("the shapes ", a, " and ", b, " do not fit"));
    if (size == 1) size = b[i];
  }
  return Shape(dims);
}

Given Given::constant(const Shape& shape, std::vector<double> values, bool integral) {
  return {shape, std::make_shared<Numbers>(Numbers{std::move(values)}), -1, integral};
}

int Given::axis(int64_t given) const {
  if (given < -rank() || given >= rank())
    require(false, cat("there is no axis ", given, " in ", shape));
  return static_cast<int>(given < 0 ? given + rank() : given);
}

int64_t Given::dim(int axis) const { return shape[this->axis(axis)]; }

Integers Given::integers() const {
  constexpr double kFar = 0x1p60;
  require(is_constant(), "its sizes, axes or indices are known only when the net runs");
  Integers all(tracked_count(shape));
  for (int64_t i = 0; i < std::ssize(all); ++i)
    all[i] = static_cast<int64_t>(std::fmin(std::fmax((*this)[i], -kFar), kFar));
  return all;
}

std::optional<double> Given::uniform() const {
  const int64_t size = count();
  if (!is_constant() || size == 0 || (learnt && size > 1)) return std::nullopt;
  for (int64_t i = 1; i < size && !numbers->all; ++i) {
    if ((*this)[i] != (*this)[0]) return std::nullopt;
  }
  return (*this)[0];
}

Given Given::reshaped(const Shape& other) const {
  if (other.rank() > kMostAxes || other.count() != count() ||
      std::ranges::any_of(other.dims(), [](int64_t size) { return size < 0; }))
    require(false, cat("a tensor of the shape ", shape, " cannot have the shape ", other));
  if (count() == 0) tracked_count(other);
  Given made = *this;
  made.shape = other;
  if (source) made.source = std::make_shared<Given>(source->reshaped(other));
  return made;
}

Given Given::picked(const Shape& other, const Integers& positions) const {
  std::vector<double> values(positions.size());
  std::ranges::transform(positions, values.begin(), [&](int64_t i) { return (*this)[i]; });
  Given made = *this;
  made.shape = other;
  made.numbers = std::make_shared<Numbers>(Numbers{std::move(values)});
  if (source) made.source = std::make_shared<Given>(source->picked(other, positions));
  return made;
}

Given Given::stepped(const Shape& other, const Integers& strides, int64_t first) const {
  bool in_order = other.count() == count() && first == 0;
  for (int a = 0; a < other.rank(); ++a)
    in_order &= other[a] == 1 || strides[a] == other.count(a + 1);
  return in_order ? reshaped(other) : picked(other, positions_of(other, strides, first));
}

Given Given::expanded(const Shape& other) const {
  const Shape whole = broadcast(shape, other);
  const Shape own = ones(whole.rank() - rank()) + shape;
  Integers strides = strides_of(own);
  for (int a = 0; a < own.rank(); ++a) strides[a] *= own[a] == 1 ? 0 : 1;
  return stepped(whole, strides);
}

Given Given::transposed(const Integers& order) const {
  require(std::ranges::is_permutation(order, axes_from(0, rank())),
          cat(bracketed(order), " is no order of the axes of ", shape));
  Integers dims;
  Integers strides;
  for (const int64_t a : order) {
    dims.push_back(shape[static_cast<int>(a)]);
    strides.push_back(shape.count(static_cast<int>(a) + 1));
  }
  return stepped(Shape(dims), strides);
}

Given Given::sliced(int along, int64_t first, int64_t size, int64_t step) const {
  Integers strides = strides_of(shape);
  const int64_t start = first * strides[along];
  strides[along] *= size > 1 ? step : 1;
  return stepped(shape.with(along, size), strides, start);
}

Given Given::taken(int along, const Integers& indices) const {
  const Shape other = shape.with(along, std::ssize(indices));
  const int64_t inner = shape.count(along + 1);
  Integers positions;
  positions.reserve(tracked_count(other));
  for (int64_t outer = 0; outer < shape.count(0, along); ++outer) {
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < inner; ++i)
        positions.push_back((outer * shape[along] + index) * inner + i);
    }
  }
  return picked(other, positions);
}

// Weights that happen to start alike still learn apart, unless the graph repeats them for the
// batch.
Given Given::shrunk(int axes) const {
  Given made = reshaped(ones(axes - rank()) + shape);
  for (int a = 0; a < (learnt ? std::min(axes - 1, 1) : axes); ++a) {
    const int64_t inner = made.shape.count(a + 1);
    const int64_t size = made.shape[a];
    bool repeats = size > 1;
    for (int64_t i = 0, end = made.count(); i < end && repeats; ++i)
      repeats = made[i] == made[i - i / inner % size * inner];
    if (repeats) made = made.sliced(a, 0, 1);
  }
  return made;
}

}  // namespace mini
