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

// A work item takes one tap of N channels.
template <int N>
struct Unfold {
  View<const Real, 2> x;  // a row for each pixel
  View<Real, 2> y;
  Sweep d, v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t oz, int64_t oy, int64_t ox, int64_t item) const {
    const int64_t taps = d.kernel * v.kernel * h.kernel;
    const int64_t c = quotient(item, taps);
    const int64_t tap = item - c * taps;
    const int64_t line = quotient(tap, h.kernel);
    const int64_t kz = quotient(line, v.kernel);
    const int64_t iz = d.input(oz, kz);
    const int64_t iy = v.input(oy, line - kz * v.kernel);
    const int64_t ix = h.input(ox, tap - line * h.kernel);
    const Pack<N> values = x.load_if<N>(iz >= 0 && iy >= 0 && ix >= 0,
                                        ((n * d.in + iz) * v.in + iy) * h.in + ix, c * N);
    MINI_UNROLL
    for (int k = 0; k < N; ++k)
      y(((n * d.out + oz) * v.out + oy) * h.out + ox, (c * N + k) * taps + tap) = values[k];
  }
};

template <int N>
struct Fold {
  View<const Real, 2> dy;
  View<Real, 2> dx;
  Sweep d, v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t iz, int64_t iy, int64_t ix, int64_t pack) const {
    const int64_t taps = d.kernel * v.kernel * h.kernel;
    Pack<N> sum;
    for (int64_t kz = 0; kz < d.kernel; ++kz) {
      const int64_t oz = d.output(iz, kz);
      for (int64_t ky = 0; oz >= 0 && ky < v.kernel; ++ky) {
        const int64_t oy = v.output(iy, ky);
        for (int64_t kx = 0; oy >= 0 && kx < h.kernel; ++kx) {
          const int64_t ox = h.output(ix, kx);
          if (ox < 0) continue;
          const int64_t tap = (kz * v.kernel + ky) * h.kernel + kx;
          MINI_UNROLL
          for (int k = 0; k < N; ++k)
            sum[k] += dy(((n * d.out + oz) * v.out + oy) * h.out + ox, (pack * N + k) * taps + tap);
        }
      }
    }
    dx.store(sum, ((n * d.in + iz) * v.in + iy) * h.in + ix, pack * N);
  }
};

Tensor pixel_rows(const Tensor& t) { return t.as_stored({-1, t.dim(1)}); }

class Im2col : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("convolution_param");
    const Port x = s.bottom(0).any_type().channels_last();
    const int axis = x.axis(o, "axis");
    shape_ = read_windows(o, x, false);
    const int64_t samples = x.shape().count(0, axis);
    const int64_t channels = Shape{x.dim(axis), last_axes(shape_.kernel, 3).count()}.count();
    const Shape pixels = last_axes(shape_.out, x.rank() - axis - 1);
    s.top(0, x.shape().slice(0, axis) + Shape{channels} + pixels)
        .seen_as(Shape{samples, channels} + pixels)
        .any_type()
        .channels_last();
    x.seen_as(Shape{samples} + x.shape().slice(axis));
    s.backward_reads({});
  }

  void forward(Run& r) const override {
    with_lanes(r.bottom(0).dim(1), [&]<int N>() {
      r.for_each(
          Shape{r.top(0).dim(0)} + last_axes(shape_.out, 3) + Shape{r.top(0).dim(1) / N},
          Unfold<N>{pixel_rows(r.bottom(0)), pixel_rows(r.top(0)), along(0), along(1), along(2)});
    });
  }
  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    with_lanes(dx.dim(1), [&]<int N>() {
      r.for_each(Shape{dx.dim(0)} + last_axes(shape_.in, 3) + Shape{dx.dim(1) / N},
                 Fold<N>{pixel_rows(r.top_diff(0)), pixel_rows(dx), along(0), along(1), along(2)});
    });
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
    .example("convolution_param { kernel_size: 2 axis: 2 }", {{1, 2, 8, 3}})
    .example("convolution_param { kernel_size: 2 dilation: 2 }", {{1, 2, 3, 4, 3}});

}  // namespace
}  // namespace mini
