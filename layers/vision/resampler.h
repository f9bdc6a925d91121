// Layers that make each row of an image from a few of another's rows, and each column likewise.
#pragma once

#include "layers/built_in.h"

namespace mini {

class Resampler : public Layer {
 protected:
  struct Share {
    int64_t from;
    double weight;
  };

  void declare(Setup& s, int64_t height, int64_t width);

  // For one place on axis 2 or 3 of the top. Where either axis has none, the top holds fill_.
  virtual std::vector<Share> shares(int axis, int64_t place) const = 0;

  void forward(Run& r) const override { apply(r, r.bottom(0), r.top(0), false); }
  void backward(Run& r) const override { apply(r, r.top_diff(0), r.bottom_diff(0), true); }

  Shape in_, out_;
  float fill_ = 0;

 private:
  void apply(Run& r, const Tensor& from, const Tensor& to, bool transposed) const;
};

}  // namespace mini
