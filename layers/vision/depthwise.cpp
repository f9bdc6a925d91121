// It is bound by memory, so it needs no tensor cores. A thread takes a pack of channels over a run
// of neighbouring pixels, which share their inputs and weights.
#include "layers/vision/depthwise.h"

namespace mini {
namespace {

constexpr int kPack = 4;
constexpr int kRun = 4;
using Lanes = Pack<kPack>;

MINI_KERNEL void add_product(Lanes& sum, const Lanes& a, const Lanes& b) {
  MINI_LANES
  for (int k = 0; k < kPack; ++k) sum[k] += a[k] * b[k];
}

// Flat, since a check for each axis would cost more than the arithmetic.
template <class T>
struct Images {
  int height, width, channels;

  // A row of an image, which is zeros beyond the image's edges.
  struct Row {
    const View32<const T, 1>& values;
    int start, width, channels;

    MINI_KERNEL Lanes operator[](int x) const {
      return values.template load_if<kPack>(static_cast<unsigned>(x) < static_cast<unsigned>(width),
                                            start + x * channels);
    }
  };

  MINI_KERNEL Row row(const View32<const T, 1>& values, int n, int y, int c) const {
    const bool real = static_cast<unsigned>(y) < static_cast<unsigned>(height);
    return {values, (n * height + (real ? y : 0)) * width * channels + c, real ? width : 0,
            channels};
  }
};

// Weights are stored by channel; threads want them by tap.
template <class T>
struct ByTap {
  View32<const T, 2> w;
  View32<float, 2> taps;

  MINI_KERNEL void operator()(int tap, int c) const { taps(tap, c) = w(c, tap); }
};

// Forward, or with Transposed the gradient of its bottom.
template <class T, int Stride, bool Transposed>
struct Apply {
  View32<const T, 1> in;
  View32<const float, 1> taps;
  View32<const T, 1> bias;
  View32<T, 4> out;
  Images<T> from;
  bool has_bias, relu;

  MINI_KERNEL void operator()(int n, int y, int run, int pack) const {
    const int c = pack * kPack;
    const int first = run * kRun;
    Lanes sums[kRun];
    MINI_UNROLL
    for (int ky = 0; ky < 3; ++ky) {
      const int reach = y + 1 - ky;
      if (Transposed && reach % Stride != 0) continue;
      const auto row = from.row(in, n, Transposed ? reach / Stride : y * Stride - 1 + ky, c);
      Lanes w[3];
      MINI_UNROLL
      for (int kx = 0; kx < 3; ++kx) w[kx] = taps.load<kPack>((3 * ky + kx) * from.channels + c);
      constexpr int kFirst = Transposed && Stride == 2 ? 0 : -1;
      constexpr int kLast = Transposed ? kRun / Stride : (kRun - 1) * Stride + 1;
      MINI_UNROLL
      for (int j = kFirst; j <= kLast; ++j) {
        const Lanes value = row[(Transposed ? first / Stride : first * Stride) + j];
        MINI_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const int kx = Transposed ? i + 1 - j * Stride : j + 1 - i * Stride;
          if (kx >= 0 && kx < 3) add_product(sums[i], value, w[kx]);
        }
      }
    }
    const Lanes added = bias.template load_if<kPack>(has_bias, c);
    const float floor = relu ? 0 : -INFINITY;
    MINI_UNROLL
    for (int i = 0; i < kRun; ++i) {
      MINI_LANES
      for (int k = 0; k < kPack; ++k)
        sums[i][k] = greater(sums[i][k] + added[k], floor);  // keeps NaN
      if (first + i < out.dim(2)) out.store(sums[i], n, y, first + i, c);
    }
  }
};

struct Taps {
  Lanes at[9];

  MINI_KERNEL friend Taps operator+(Taps a, const Taps& b) {
    MINI_UNROLL
    for (int tap = 0; tap < 9; ++tap) a.at[tap] = a.at[tap] + b.at[tap];
    return a;
  }
};

// A term is a run of outputs.
template <class T, int Stride>
struct WeightGradient {
  View32<const T, 1> x, dy;
  View32<T, 2> dw;
  Images<T> in, out;
  uint32_t runs;

  MINI_KERNEL Taps operator()(int pack, int term) const {
    const uint32_t line = static_cast<uint32_t>(term) / runs;
    const auto first = static_cast<int>(static_cast<uint32_t>(term) - line * runs) * kRun;
    const auto n = static_cast<int>(line / static_cast<uint32_t>(out.height));
    const int y = static_cast<int>(line) - n * out.height;
    const auto gradients = out.row(dy, n, y, pack * kPack);
    Lanes g[kRun];
    MINI_UNROLL
    for (int i = 0; i < kRun; ++i) g[i] = gradients[first + i];
    Taps sums;
    MINI_UNROLL
    for (int ky = 0; ky < 3; ++ky) {
      const auto row = in.row(x, n, y * Stride - 1 + ky, pack * kPack);
      MINI_UNROLL
      for (int j = -1; j <= (kRun - 1) * Stride + 1; ++j) {
        const Lanes value = row[first * Stride + j];
        MINI_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const int kx = j + 1 - i * Stride;
          if (kx >= 0 && kx < 3) add_product(sums.at[3 * ky + kx], value, g[i]);
        }
      }
    }
    return sums;
  }

  MINI_KERNEL void finish(int pack, const Taps& sums) const {
    MINI_UNROLL
    for (int i = 0; i < 9 * kPack; ++i) dw(pack * kPack + i / 9, i % 9) = sums.at[i % 9][i / 9];
  }
};

template <class T, int Stride>
void launch(Run& r, const Convolution& c) {
  const ConvShape& s = c.shape;
  const int64_t channels = s.in_channels;
  const auto images = [&](const ConvShape::Axes& axes) {
    return Images<T>{static_cast<int>(axes[1]), static_cast<int>(axes[2]),
                     static_cast<int>(channels)};
  };
  const Tensor w = c.w.as_stored({channels, 9});
  if (c.result == Convolution::Result::w) {
    const int64_t runs = ceil_div(s.out[2], kRun);
    const WeightGradient<T, Stride> kernel{
        c.x.as_stored({-1}), c.y.as_stored({-1}), w,
        images(s.in),        images(s.out),       static_cast<uint32_t>(runs)};
    return r.reduce(channels / kPack, s.batch * s.out[1] * runs, kernel, Adjacent::outputs);
  }
  const Tensor taps = r.temporary({9, channels});
  r.for_each(taps.shape(), ByTap<T>{w, taps});
  const auto apply = [&]<bool Transposed>(const Tensor& in, const ConvShape::Axes& from,
                                          const ConvShape::Axes& to) {
    const Tensor out = c.output().as_stored({s.batch, to[1], to[2], channels});
    r.for_each({s.batch, to[1], ceil_div(to[2], kRun), channels / kPack},
               Apply<T, Stride, Transposed>{in.as_stored({-1}), taps, c.bias ? c.bias : w, out,
                                            images(from), static_cast<bool>(c.bias), c.relu});
  };
  c.result == Convolution::Result::y ? apply.template operator()<false>(c.x, s.in, s.out)
                                     : apply.template operator()<true>(c.y, s.out, s.in);
}

}  // namespace

bool is_tuned_depthwise(const ConvShape& s) {
  using Axes = ConvShape::Axes;
  return s.groups == s.in_channels && s.groups == s.out_channels && s.groups % kPack == 0 &&
         s.in[0] == 1 && s.kernel == Axes{1, 3, 3} && s.pad == Axes{0, 1, 1} &&
         s.dilation == Axes{1, 1, 1} && (s.stride == Axes{1, 1, 1} || s.stride == Axes{1, 2, 2}) &&
         s.batch * ConvShape::volume(s.in) * s.groups < (1 << 30);
}

void convolve_depthwise(Run& r, const Convolution& c) {
  with_type(c.x.type(),
            [&]<class T>() { c.shape.stride[1] == 1 ? launch<T, 1>(r, c) : launch<T, 2>(r, c); });
}

}  // namespace mini
