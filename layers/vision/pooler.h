// Pooling's windows, which SPP also uses.
#pragma once

#include "layers/built_in.h"

namespace mini {

class Pooler {
 public:
  struct Range {
    int first;
    int end;
  };

  // One spatial axis of the windows.
  struct Axis {
    int in, out, kernel, stride, pad;

    MINI_KERNEL int start(int o) const { return o * stride - pad; }
    MINI_KERNEL Range inputs(int o) const {
      return {greater(start(o), 0), lesser(start(o) + kernel, in)};
    }

    // The mean counts padding, but not what hangs over it after rounding up.
    MINI_KERNEL int counted(int o) const { return greater(lesser(kernel, in + pad - start(o)), 1); }

    MINI_KERNEL Range windows(int i) const {
      return {i + pad < kernel ? 0 : divide(i + pad - kernel) + 1,
              lesser(divide(i + pad) + 1, out)};
    }
    MINI_KERNEL int divide(int x) const { return stride <= 2 ? x >> (stride - 1) : x / stride; }
  };

  // `o` is a pooling_param, and `x` the blob to pool, with four axes.
  Pooler(const Options& o, const Port& x);
  Pooler(bool is_max, const Axis& v, const Axis& h) : is_max_(is_max), v_(v), h_(h) {}

  bool is_max() const { return is_max_; }
  bool is_global() const {
    return v_.kernel == v_.in && h_.kernel == h_.in && v_.pad + h_.pad == 0;
  }
  Shape pooled(const Shape& in) const { return {in[0], in[1], v_.out, h_.out}; }

  const Axis& vertical() const { return v_; }
  const Axis& horizontal() const { return h_; }
  // Gives the pooled bottom 0 and, if there are two tops, the winners' places.
  OnnxWriter::Names to_onnx(OnnxWriter& w, int tops) const;

 private:
  bool is_max_ = true;
  Axis v_{}, h_{};
  bool rounds_up_ = false;
};

}  // namespace mini
