// Im2col: each tap of a convolution's window becomes a channel of its own.
#include "layers/built_in.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

// Along one spatial axis, tap k of output o reads the input at o * stride - pad + k * dilation.
struct Sweep {
  int64_t in, out, kernel, stride, pad, dilation;

  MINI_KERNEL int64_t start(int64_t o) const { return o * stride - pad; }
  MINI_KERNEL bool holds(int64_t i) const { return i >= 0 && i < in; }
  MINI_KERNEL bool holds_window(int64_t i) const {
    return i >= 0 && i + (kernel - 1) * dilation < in;
  }

  // Or -1 if there is none.
  MINI_KERNEL int64_t output(int64_t i, int64_t k) const {
    const int64_t reach = i + pad - k * dilation;
    if (reach < 0) return -1;
    const int64_t o = stride <= 2 ? reach >> (stride - 1) : quotient(reach, stride);
    return o * stride == reach && o < out ? o : -1;
  }
};

// How far a tap reaches from its window's first, along each axis and in memory.
struct Reach {
  int64_t z, y, x, offset;
};

// A work item takes N neighbours in the top, whose channels go tap by tap.
template <class T, int N>
struct Unfold {
  View<const T, 1> x;
  View<T, 2> y;  // a row for each pixel
  Sweep d, v, h;
  const Reach* reaches;
  int64_t channels;

  MINI_KERNEL void operator()(int64_t n, int64_t oz, int64_t oy, int64_t ox, int64_t pack) const {
    const int64_t taps = d.kernel * v.kernel * h.kernel;
    const int64_t iz = d.start(oz);
    const int64_t iy = v.start(oy);
    const int64_t ix = h.start(ox);
    const bool whole = d.holds_window(iz) && v.holds_window(iy) && h.holds_window(ix);
    const int64_t c = quotient(pack * N, taps);
    int64_t first = (((n * d.in + iz) * v.in + iy) * h.in + ix) * channels + c;
    const Reach* tap = reaches + (pack * N - c * taps);
    Pack<N> values;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      const bool real =
          whole || (d.holds(iz + tap->z) && v.holds(iy + tap->y) && h.holds(ix + tap->x));
      values[k] = x.template load_if<1>(real, first + tap->offset)[0];
      const bool wraps = ++tap == reaches + taps;
      tap = wraps ? reaches : tap;
      first += wraps ? 1 : 0;
    }
    y.store(values, ((n * d.out + oz) * v.out + oy) * h.out + ox, pack * N);
  }
};

// A work item takes N channels that lie far apart, so that its neighbours' loads are near its own.
template <class T, int N>
struct Fold {
  View<const T, 1> dy;
  View<T, 1> dx;
  Sweep d, v, h;
  int64_t packs;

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
          const int64_t pixel = ((n * d.out + oz) * v.out + oy) * h.out + ox;
          const int64_t first =
              (pixel * N * packs + pack) * taps + (kz * v.kernel + ky) * h.kernel + kx;
          MINI_UNROLL
          for (int k = 0; k < N; ++k) sum[k] += dy(first + k * packs * taps);
        }
      }
    }
    const int64_t pixel = ((n * d.in + iz) * v.in + iy) * h.in + ix;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) dx((pixel * N + k) * packs + pack) = sum[k];
  }
};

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
    const Tensor x = r.bottom(0);
    const Tensor y = r.top(0);
    std::vector<Reach> reaches;
    for (int64_t tap = 0; tap < ConvShape::volume(shape_.kernel); ++tap) {
      const int64_t z = tap / shape_.kernel[2] / shape_.kernel[1] * shape_.dilation[0];
      const int64_t v = tap / shape_.kernel[2] % shape_.kernel[1] * shape_.dilation[1];
      const int64_t h = tap % shape_.kernel[2] * shape_.dilation[2];
      reaches.push_back({z, v, h, ((z * shape_.in[1] + v) * shape_.in[2] + h) * x.dim(1)});
    }
    with_type_and_lanes(y.type(), y.dim(1), [&]<class T, int N>() {
      r.for_each(Shape{y.dim(0)} + last_axes(shape_.out, 3) + Shape{y.dim(1) / N},
                 Unfold<T, N>{x.as_stored({-1}), pixel_rows(y), along(0), along(1), along(2),
                              r.context().table(reaches), x.dim(1)});
    });
  }
  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    with_type_and_lanes(dx.type(), dx.dim(1), [&]<class T, int N>() {
      r.for_each(Shape{dx.dim(0)} + last_axes(shape_.in, 3) + Shape{dx.dim(1) / N},
                 Fold<T, N>{r.top_diff(0).as_stored({-1}), dx.as_stored({-1}), along(0), along(1),
                            along(2), dx.dim(1) / N});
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
