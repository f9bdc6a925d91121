// Tensor cores want channels, and a first layer has one to four. Folding blocks of pixels into the
// channels gives an equal convolution that has enough, with stride 1 and no padding.
#pragma once

#include "layers/built_in.h"

namespace mini {

class Folding {
 public:
  // Blocks are as large as the stride (space to depth) or, for a small kernel, as the kernel.
  static std::optional<Folding> of(const ConvShape& shape);

  const ConvShape& folded() const { return folded_; }
  Shape input_shape() const {
    return {folded_.batch, folded_.in_channels, folded_.in[1], folded_.in[2]};
  }

  Term fold_input(Term x, Type type) const;
  Term fold_weights(Term w, Type type) const;
  Term unfold_weights(Term folded, Type type) const;

 private:
  ConvShape given_;
  ConvShape folded_;
  ConvShape::Axes block_{};
};

}  // namespace mini
