// A layer with weights, and a layer with CUDA kernels of its own, as one ported from Caffe has.
// docs/custom-layers.md walks through this file.
#include <mini.h>

namespace {

mini::Tensor by_channel(const mini::Tensor& t) { return t.reshaped({t.dim(0), t.dim(1), -1}); }

struct Multiply {
  mini::View<const float, 3> in;
  mini::View<const float, 1> gain;
  mini::View<float, 3> out;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t i) const {
    out(n, c, i) = gain(c) * in(n, c, i);
  }
};

struct GainGradient {
  mini::View<const float, 3> x, dy;
  mini::View<float, 1> out;

  MINI_KERNEL float operator()(int64_t c, int64_t term) const {
    const int64_t n = term / x.dim(2);
    const int64_t i = term % x.dim(2);
    return x(n, c, i) * dy(n, c, i);
  }
  MINI_KERNEL void finish(int64_t c, float total) const { out(c) = total; }
};

// y = gain[c] * x, where c counts along axis 1.
class ChannelGain : public mini::Layer {
  void setup(mini::Setup& s) override {
    const mini::Port x = s.bottom(0).min_rank(2);
    s.param({x.dim(1)}, mini::Filler::constant(1)).named("weight");
    s.top(0, x.shape());
    s.backward_reads({x});
  }

  void forward(mini::Run& r) const override {
    const mini::Tensor x = by_channel(r.bottom(0));
    r.for_each(x.shape(), Multiply{x, r.param(0), by_channel(r.top(0))});
  }

  void backward(mini::Run& r) const override {
    const mini::Tensor x = by_channel(r.bottom(0));
    const mini::Tensor dy = by_channel(r.top_diff(0));
    if (r.param_diff(0).wanted())
      r.reduce(x.dim(1), x.dim(0) * x.dim(2), GainGradient{x, dy, r.param_diff(0)});
    if (r.bottom_diff(0).wanted())
      r.for_each(x.shape(), Multiply{dy, r.param(0), by_channel(r.bottom_diff(0))});
  }
};

constexpr float kSlope = 0.1F;

#ifdef __CUDACC__
__global__ void leak_forward(int64_t n, const float* x, float* y) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : kSlope * x[i];
}

__global__ void leak_backward(int64_t n, const float* x, const float* dy, float* dx) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = x[i] > 0 ? dy[i] : kSlope * dy[i];
}

constexpr int kThreads = 256;
unsigned blocks(int64_t n) { return static_cast<unsigned>((n + kThreads - 1) / kThreads); }
cudaStream_t stream(const mini::Run& r) { return static_cast<cudaStream_t>(r.stream()); }
#endif

// A leaky ReLU.
class PortedLeak : public mini::Layer {
  void setup(mini::Setup& s) override {
    const mini::Port x = s.bottom(0);
    s.top(0, x.shape());
    s.backward_reads({x});
  }

  void forward(mini::Run& r) const override {
    const int64_t n = r.bottom(0).count();
    const auto* x = r.bottom(0).data<const float>();
    auto* y = r.top(0).data<float>();
#ifdef __CUDACC__
    if (r.on_gpu()) return leak_forward<<<blocks(n), kThreads, 0, stream(r)>>>(n, x, y);
#endif
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] > 0 ? x[i] : kSlope * x[i];
  }

  void backward(mini::Run& r) const override {
    const int64_t n = r.bottom(0).count();
    const auto* x = r.bottom(0).data<const float>();
    const auto* dy = r.top_diff(0).data<const float>();
    auto* dx = r.bottom_diff(0).data<float>();
#ifdef __CUDACC__
    if (r.on_gpu()) return leak_backward<<<blocks(n), kThreads, 0, stream(r)>>>(n, x, dy, dx);
#endif
    for (int64_t i = 0; i < n; ++i) dx[i] = x[i] > 0 ? dy[i] : kSlope * dy[i];
  }
};

MINI_REGISTER_LAYER("ChannelGain", ChannelGain);
MINI_REGISTER_LAYER("PortedLeak", PortedLeak);

}  // namespace
