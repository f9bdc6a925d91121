// A convolution and its two gradients as terms, each in the form that is quickest for its shape.
#pragma once

#include "core/formula/primitives.h"
#include "layers/built_in.h"

namespace mini {

class Convolver {
 public:
  // x and y are stored in this type.
  Convolver(const ConvShape& shape, Type type);

  // A depthwise one is bound by memory, and takes its weights in f32.
  static bool is_depthwise(const ConvShape& shape);

  Term y(Term x, Term w, const char* label = "") const;
  Term x(Term y, Term w, const char* label = "") const;
  Term w(Term x, Term y) const;

  Format format_of(Convolution::Result which) const;

 private:
  Term picked(Term x) const;
  Term from_library(Convolution::Result result, Term a, Term b, const char* label) const;

  ConvShape shape_;
  Type type_;
  bool is_product_ = false;
  std::optional<Sliding> window_;
};

}  // namespace mini
