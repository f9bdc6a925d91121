#include "core/tensor/tensor.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {
namespace {

[[noreturn]] void misuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::layer_invalid, .message = message, .help = help});
}

}  // namespace

Tensor Tensor::reshaped(const Shape& shape) const {
  if (!format_.lies_as(Layout::plain)) {
    misuse(cat("a tensor of ", format_.str(), " cannot be reshaped to ", shape),
           "use as_stored(), or let the layer's set-up ask for the plain layout");
  }
  return as_stored(shape);
}

Tensor Tensor::as_stored(const Shape& shape) const {
  Shape sized = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != -1) continue;
    sized = shape.with(axis, count() / std::max<int64_t>(1, shape.with(axis, 1).count()));
  }
  const auto negative = [](int64_t size) { return size < 0; };
  if (sized.count() != count() || std::any_of(sized.dims().begin(), sized.dims().end(), negative)) {
    misuse(cat("a tensor of shape ", format_.shape, " cannot be seen as ", shape),
           "the two shapes must have as many elements");
  }
  return {data_, {sized, type(), Layout::plain}, device_, reporter_, wanted_};
}

void Tensor::require_type(Type type) const {
  if (type == format_.type) return;
  misuse(cat("a tensor of ", format_.str(), " is used as ", name_of(type)),
         "use the element type that the layer's set-up declares");
}

void Tensor::require_like(const Tensor& other) const {
  const bool plain = format_.lies_as(Layout::plain) && other.format_.lies_as(Layout::plain);
  if (plain ? count() == other.count() : shape() == other.shape() && layout() == other.layout()) {
    return;
  }
  misuse(cat("map() is given ", format_.str(), " with ", other.format_.str()),
         "give it tensors of one size and layout, or use for_each()");
}

void Tensor::require_small() const {
  if (count() <= INT32_MAX) return;
  throw Error({.code = Code::size_overflow,
               .message = cat("a tensor of ", count(),
                              " elements is more than the 2^31 - 1 that this layer takes"),
               .help = cat("divide batch_size by ", ceil_div(count(), INT32_MAX),
                           " or more and raise iter_size to match")});
}

// A view with fewer axes than its tensor folds the trailing ones into its last.
void Tensor::lay_out(int rank, int64_t* dims, int64_t* strides) const {
  Format seen = format_;
  if (rank != shape().rank()) {
    if (rank - 1 > shape().rank()) {
      misuse(cat("a tensor of shape ", shape(), " is used as a view with ", rank, " axes"),
             "declare the rank in set-up with rank(), or call reshaped()");
    }
    seen = reshaped(shape().slice(0, rank - 1) + Shape{shape().count(rank - 1)}).format();
  }
  std::copy_n(seen.shape.dims().begin(), rank, dims);
  std::copy_n(seen.strides().begin(), rank, strides);
}

}  // namespace mini
