// The terms that built-in layers have besides those of term.h.
#pragma once

#include <optional>
#include <vector>

#include "core/formula/formula.h"

namespace mini {

struct Moments {
  Term mean, variance;
};

// Over the pixels, or over the samples and the pixels, of an x that is stored in this type. A large
// mean does not swamp the variance.
Moments moments_of(Term x, const Dims& dims, Type type);

// Along the channels.
Term join_channels(const std::vector<Term>& parts, Type type);
Term slice_channels(Term whole, int64_t first, int64_t count);
Term pad_channels(Term x, int64_t count, Type type);  // with zeros, to so many

// One of the verbs from pool to route.
Term over_windows(Verb verb, const Sliding& window, const std::vector<Term>& operands);

// The sum of each window over its size. Where windows shrink an image that a product has made, they
// come first, so that the product and its two gradients take fewer rows.
Term window_means(const Sliding& window, Term x);

// The gradient of weigh's weights. `window` is the transposed one.
Term weights_gradient(const Sliding& window, Term dy, Term x);

Term call(Call what, const std::vector<Term>& operands);

// The same call, which also does these to its result, and gives it in this type.
Term with_epilogue(Term called, std::optional<Term> bias, std::optional<Term> addend, bool relu,
                   Type type);

// What a call of cuDNN can add up of this result. It takes moments in fp16 alone, and compiles a
// masked gradient at each start. A smaller result is still in the cache for a pass of its own.
Call::Sums sums_in_library(const Format& result, bool is_gradient);

// The constants of the op "multiply". A term's matrix has a row for each pixel of each sample.
struct Transposes {
  bool a = false;
  bool b = false;

  bool operator==(const Transposes&) const = default;
};

bool is_product(const Expr& expr, Transposes transposes);

struct ProductTypes {
  Type operands;
  Type result;
};

// A copy in this type of a matrix's top left corner, with zeros where the matrix ends.
Term resized(Term matrix, const Shape& from, const Shape& to, Type type);

// The length of rows that a library's quick kernels take: they start on 16 bytes, or better on 128.
inline int64_t aligned_length(int64_t length) {
  return length % 8 == 0 ? length : round_up(length, length < 4096 ? 8 : 64);
}

// If `a` is not transposed, the result has its samples and pixels.
Term matrix_product(Term a, Term b, Transposes transposes, ProductTypes types,
                    const std::string& label = "");

}  // namespace mini
