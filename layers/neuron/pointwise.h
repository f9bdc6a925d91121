// A layer that applies a function to each element. The function is a struct with:
//   static F from(Setup&, Port bottom)  to read its options and declare contracts
//   operator()(x)                       for forward
//   gradient(dy, x)                     for backward
//   to_onnx(writer, x)                  for export, giving the tensor of y
// If it names a type `FromTop`, gradient() is given y in place of x, and the bottom need not be
// kept.
#pragma once

#include "layers/mini.h"

namespace mini {

template <class F>
struct GradientOf {
  F f;
  MINI_KERNEL float operator()(float dy, float at) const { return f.gradient(dy, at); }
};

template <class F>
class Pointwise : public Layer {
  static constexpr bool kFromTop = requires { typename F::FromTop; };

  void setup(Setup& s) override {
    const Port x = s.bottom(0).any_type().any_layout();
    const Port y = s.top(0, x.shape()).any_type().any_layout();
    f_ = F::from(s, x);
    s.backward_reads({kFromTop ? y : x});
  }

  void forward(Run& r) const override { r.map(r.top(0), f_, r.bottom(0)); }

  void backward(Run& r) const override {
    r.map(r.bottom_diff(0), GradientOf<F>{f_}, r.top_diff(0), kFromTop ? r.top(0) : r.bottom(0));
  }

  void to_onnx(OnnxWriter& w) const override { w.top(0, f_.to_onnx(w, w.bottom(0))); }

  F f_{};
};

}  // namespace mini
