// A layer that applies a function to each element. The function is a struct with:
//   static F from(Setup&, Port bottom)  to read its options and declare contracts
//   operator()(x)                       for forward, from term to term
//   gradient(dy, x)                     for backward
//   to_onnx(writer, x)                  for export, giving the tensor of y
// If its from_top() is true, gradient() is given y in place of x, and the bottom need not be kept.
#pragma once

#include "layers/built_in.h"

namespace mini {

template <class F>
class Pointwise : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0).any_type().any_layout();
    const Port y = s.top(0, x.shape()).any_type().any_layout();
    f_ = F::from(s, x);
    kept_ = x;
    if constexpr (requires { f_.from_top(); }) kept_ = f_.from_top() ? y : x;
    s.backward_reads({kept_});
    s.formulas();
  }

  void forward(Run& r) const override { r.write(r.top(0), f_(r.bottom(0))); }

  void backward(Run& r) const override {
    r.write(r.bottom_diff(0), f_.gradient(r.top_diff(0), r.at(kept_)));
  }

  void to_onnx(OnnxWriter& w) const override { w.top(0, f_.to_onnx(w, w.bottom(0))); }

  F f_{};
  Slot kept_;
};

}  // namespace mini
