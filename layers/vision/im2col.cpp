// Im2col: each tap of a convolution's window becomes a channel of its own.
#include "layers/built_in.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

// Along one spatial axis, tap k of output o reads the input at o * stride - pad + k * dilation.
struct Sweep {
  int64_t in, out, kernel, stride, pad, dilation;

  // Both give -1 where there is none.
  MINI_KERNEL int64_t input(int64_t o, int64_t k) const {
    const int64_t i = o * stride - pad + k * dilation;
    return i >= 0 && i < in ? i : -1;
  }
  MINI_KERNEL int64_t output(int64_t i, int64_t k) const {
    const int64_t reach = i + pad - k * dilation;
    if (reach < 0) return -1;
    const int64_t o = stride == 1 ? reach : quotient(reach, stride);
    return o * stride == reach && o < out ? o : -1;
  }
};

// A thread takes all the taps of one window.
struct Unfold {
  View<const Real, 4> x;  // plane, depth, row, column
  View<Real, 5> y;        // plane, tap, depth, row, column
  Sweep d, v, h;

  MINI_KERNEL void operator()(int64_t plane, int64_t oz, int64_t oy, int64_t ox) const {
    int64_t tap = 0;
    for (int64_t kz = 0; kz < d.kernel; ++kz) {
      const int64_t iz = d.input(oz, kz);
      for (int64_t ky = 0; ky < v.kernel; ++ky) {
        const int64_t iy = v.input(oy, ky);
        for (int64_t kx = 0; kx < h.kernel; ++kx) {
          const int64_t ix = h.input(ox, kx);
          y(plane, tap++, oz, oy, ox) =
              x.load_if<1>(iz >= 0 && iy >= 0 && ix >= 0, plane, iz, iy, ix)[0];
        }
      }
    }
  }
};

struct Fold {
  View<const Real, 5> dy;
  View<Real, 4> dx;
  Sweep d, v, h;

  MINI_KERNEL void operator()(int64_t plane, int64_t iz, int64_t iy, int64_t ix) const {
    float sum = 0;
    for (int64_t kz = 0; kz < d.kernel; ++kz) {
      const int64_t oz = d.output(iz, kz);
      for (int64_t ky = 0; oz >= 0 && ky < v.kernel; ++ky) {
        const int64_t oy = v.output(iy, ky);
        for (int64_t kx = 0; oy >= 0 && kx < h.kernel; ++kx) {
          const int64_t ox = h.output(ix, kx);
          if (ox >= 0) sum += dy(plane, (kz * v.kernel + ky) * h.kernel + kx, oz, oy, ox);
        }
      }
    }
    dx(plane, iz, iy, ix) = sum;
  }
};

class Im2col : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    const Port x = s.bottom(0).any_type();
    const int axis = x.axis(o, "axis");
    shape_ = read_windows(o, x, false);
    const int64_t planes = x.shape().count(0, axis + 1);
    const int64_t taps = last_axes(shape_.kernel, 3).count();
    s.top(0, x.shape().slice(0, axis) + Shape{Shape{x.dim(axis), taps}.count()} +
                 last_axes(shape_.out, x.rank() - axis - 1))
        .seen_as(Shape{planes, taps} + last_axes(shape_.out, 3))
        .any_type();
    x.seen_as(Shape{planes} + last_axes(shape_.in, 3));
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    r.for_each(Shape{r.top(0).dim(0)} + last_axes(shape_.out, 3),
               Unfold{r.bottom(0), r.top(0), along(0), along(1), along(2)});
  }
  void backward(Run& r) const override {
    r.for_each(r.bottom_diff(0).shape(),
               Fold{r.top_diff(0), r.bottom_diff(0), along(0), along(1), along(2)});
  }

  Sweep along(int a) const {
    return {shape_.in[a],     shape_.out[a], shape_.kernel[a],
            shape_.stride[a], shape_.pad[a], shape_.dilation[a]};
  }

  ConvShape shape_;
};
MINI_REGISTER_LAYER("Im2col", Im2col)
    .doc(
        "Lays out each window of a convolution along the channel axis, over up to three spatial"
        " axes.")
    .example("convolution_param { kernel_size: 3 stride: 2 pad: 1 }", {{2, 2, 5, 4}})
    .example("convolution_param { kernel_size: 2 dilation: 2 }", {{1, 2, 3, 4, 3}});

}  // namespace
}  // namespace mini
