// Im2col: each tap of a convolution's window becomes a channel of its own.
#include "layers/built_in.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

// Along one spatial axis, tap k of output o reads the input at o * stride - pad + k * dilation.
struct Sweep {
  int64_t in, out, kernel, stride, pad, dilation;

  MINI_KERNEL int64_t start(int64_t o) const { return o * stride - pad; }
  MINI_KERNEL bool holds(int64_t i) const {
    return static_cast<uint64_t>(i) < static_cast<uint64_t>(in);
  }
};

// How far an element of the top reaches from its window's first, in memory and along each axis.
struct alignas(16) Reach {
  int64_t offset, z, y, x;
};

// A work item takes N neighbours in the top, whose channels go tap by tap.
template <class T, int N>
struct Unfold {
  View<const T, 1> x;
  View<T, 1> y;
  Sweep d, v, h;
  const Reach* reaches;  // of one channel's taps, and of N - 1 elements beyond
  int64_t channels, taps;

  MINI_KERNEL void operator()(int64_t n, int64_t oz, int64_t oy, int64_t ox, int64_t pack) const {
    const int64_t iz = d.start(oz);
    const int64_t iy = v.start(oy);
    const int64_t ix = h.start(ox);
    const auto is_real = [&](const Reach& tap) {
      return d.holds(iz + tap.z) && v.holds(iy + tap.y) && h.holds(ix + tap.x);
    };
    const int64_t c = quotient(pack * N, taps);
    const int64_t first = (((n * d.in + iz) * v.in + iy) * h.in + ix) * channels + c;
    const Reach* own = reaches + (pack * N - c * taps);
    unsigned real = ~0U;
    if (!is_real({}) || !is_real(reaches[taps - 1])) {
      for (int k = 0; k < N; ++k) real ^= is_real(own[k]) ? 0 : 1 << k;
    }
    Pack<N> values;
    MINI_UNROLL
    for (int k = 0; k < N; ++k)
      values[k] = x.template load_if<1>((real >> k & 1) != 0, first + own[k].offset)[0];
    y.store(values, (((n * d.out + oz) * v.out + oy) * h.out + ox) * channels * taps + pack * N);
  }
};

// For each input along an axis, the taps that read it. Each is its share of an offset in the top.
struct Readers {
  int64_t inputs;
  const int64_t* starts;
  const int64_t* shares;

  static Readers of(const Sweep& a, int64_t for_an_output, int64_t for_a_tap, Run& r) {
    std::vector<int64_t> starts = {0};
    std::vector<int64_t> shares;
    for (int64_t i = 0; i < a.in; ++i) {
      for (int64_t k = 0; k < a.kernel; ++k) {
        const int64_t reach = i + a.pad - k * a.dilation;
        if (reach >= 0 && reach % a.stride == 0 && reach / a.stride < a.out)
          shares.push_back(reach / a.stride * for_an_output + k * for_a_tap);
      }
      starts.push_back(std::ssize(shares));
    }
    return {a.in, r.context().table(starts), r.context().table(shares)};
  }

  // Calls visit(their shares, how many they are) for so many at a time.
  template <int Most, class Visit>
  MINI_KERNEL void each(int64_t i, const Visit& visit) const {
    for (int64_t k = starts[i]; k < starts[i + 1]; k += Most) visit(shares + k, starts[i + 1] - k);
  }
};

// A work item takes N channels that lie far apart, so that its neighbours' loads are near its own.
template <class T, int N, class Size>
struct Fold {
  View<const T, 1, Size> dy;
  View<T, 1, Size> dx;
  Readers d, v, h;
  int64_t packs, taps, sample;

  MINI_KERNEL void operator()(int64_t n, int64_t iz, int64_t iy, int64_t ix, int64_t pack) const {
    Pack<N> sum;
    d.each<1>(iz, [&](const int64_t* z, int64_t /*planes*/) {
      v.each<2>(iy, [&](const int64_t* y, int64_t rows) {
        h.each<2>(ix, [&](const int64_t* x, int64_t columns) {
          MINI_UNROLL
          for (int j = 0; j < 4; ++j) {  // without a branch, so that all are in flight
            const bool real = j / 2 < rows && j % 2 < columns;
            const int64_t first = n * sample + *z + y[real ? j / 2 : 0] + x[real ? j % 2 : 0];
            MINI_UNROLL
            for (int k = 0; k < N; ++k)
              sum[k] += dy.template load_if<1>(real, first + (k * packs + pack) * taps)[0];
          }
        });
      });
    });
    const int64_t pixel = ((n * d.inputs + iz) * v.inputs + iy) * h.inputs + ix;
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
    const int64_t taps = ConvShape::volume(shape_.kernel);
    std::vector<Reach> reaches;
    for (int64_t i = 0; i < taps + AnyReals::kWidth; ++i) {
      const int64_t z = i % taps / shape_.kernel[2] / shape_.kernel[1] * shape_.dilation[0];
      const int64_t v = i / shape_.kernel[2] % shape_.kernel[1] * shape_.dilation[1];
      const int64_t h = i % shape_.kernel[2] * shape_.dilation[2];
      reaches.push_back(
          {((z * shape_.in[1] + v) * shape_.in[2] + h) * x.dim(1) + i / taps, z, v, h});
    }
    with_type_and_lanes(y.type(), y.dim(1), [&]<class T, int N>() {
      r.for_each(Shape{y.dim(0)} + last_axes(shape_.out, 3) + Shape{y.dim(1) / N},
                 Unfold<T, N>{x.as_stored({-1}), y.as_stored({-1}), along(0), along(1), along(2),
                              r.context().table(reaches), x.dim(1), taps});
    });
  }

  void backward(Run& r) const override {
    const Tensor dx = r.bottom_diff(0);
    std::array<Readers, 3> readers{};
    int64_t elements = r.top_diff(0).dim(1);
    int64_t taps = 1;
    for (const int a : {2, 1, 0}) {
      readers[a] = Readers::of(along(a), elements, taps, r);
      elements *= shape_.out[a];
      taps *= shape_.kernel[a];
    }
    with_type_and_lanes(dx.type(), dx.dim(1), [&]<class T, int N>() {
      with_size(std::max(dx.count(), r.top_diff(0).count()), [&]<class Size>() {
        r.for_each(Shape{dx.dim(0)} + last_axes(shape_.in, 3) + Shape{dx.dim(1) / N},
                   Fold<T, N, Size>{r.top_diff(0).as_stored({-1}), dx.as_stored({-1}), readers[0],
                                    readers[1], readers[2], dx.dim(1) / N, taps, elements});
      });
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
