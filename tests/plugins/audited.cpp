// Layers for the audit to judge. `audited_param { kind: "..." }` chooses what one does.
#include <mini.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace {

using mini::Run;
using mini::Setup;
using mini::View;

MINI_KERNEL void add_atomically(float* place, float value) {  // NOLINT(*-non-const-parameter)
#ifdef __CUDA_ARCH__
  atomicAdd(place, value);
#else
  std::atomic_ref(*place).fetch_add(value);
#endif
}

// out[i] from a[i] and b[i], through raw pointers, over rows of `width`.
struct Raw {
  enum Formula : uint8_t {
    scaled,
    added_to,
    least_so_far,
    next_less_this,
    previous_or_this,
    first_row_added,
    product,
    threshold,
    threshold_slope,
    pair_max,
    pair_max_slope,
    dropped,
    rounded,
    naive_log1p,
    log1p_slope,
    row_sum,
    less_row_mean,
    wild,
  };

  Formula formula;
  float* out;
  const float* a;
  const float* b;
  float factor;
  int64_t width;
  mini::BatchRandom random;

  MINI_KERNEL float value(int64_t i) const {
    const int64_t mate = i ^ 1;
    switch (formula) {
      case added_to: return out[i] + a[i];
      case least_so_far: return fminf(out[i], a[i]);
      case next_less_this: return a[i + 1] - a[i];
      case previous_or_this: return fmaxf(a[i - 1], a[i]);
      case first_row_added: return a[i] + a[i % width];
      case product: return a[i] * b[i];
      case threshold: return fabsf(a[i]) + fmaxf(a[i], 0.5F);
      case threshold_slope: return a[i] * ((b[i] < 0 ? -1.0F : 1.0F) + (b[i] > 0.5F ? 1.0F : 0.0F));
      case pair_max: return fmaxf(a[i], a[mate]);
      case pair_max_slope:
        return b[i] > b[mate] || (b[i] == b[mate] && (i & 1) == static_cast<int>(factor))
                   ? a[i] + a[mate]
                   : 0;
      case dropped: return random.stream().uniform(i) < 0.5F ? 2 * a[i] : 0;
      case rounded: return roundf(a[i] / 100);
      case naive_log1p: return logf(1 + fabsf(a[i]));
      case log1p_slope: return (b[i] < 0 ? -a[i] : a[i]) / (1 + fabsf(b[i]));
      case less_row_mean: return a[i] - b[i / width] / static_cast<float>(width);
      default: return factor * a[i];
    }
  }

  MINI_KERNEL void operator()(int64_t i) const {
    if (formula == row_sum) return add_atomically(out + i / width, a[i]);
    if (formula != wild) out[i] = value(i);
    if (formula == wild && static_cast<float>(*random.batch) == factor) out[width] = 7;
  }
};

struct SumRows {
  View<const float, 2> dy;
  View<float, 1> sums;
  MINI_KERNEL void operator()(int64_t row, int64_t column) const {
    sums(column) += dy(row, column);
  }
};

// Stands for a rare race. It counts its runs on the device, so that replays count too, and spoils
// the result of one.
struct StrikesOnce {
  float* out;
  int64_t count;
  float run;
  MINI_KERNEL void operator()(int64_t /*only*/) const {
    static float awaited = 0;
    static float runs = 0;
    runs = awaited == run ? runs + 1 : 1;
    awaited = run;
    for (int64_t i = 0; runs == run && i < count; ++i) out[i] = 2 * out[i];
  }
};

struct Nested {
  struct Inner {
    View<const float, 1> x[2];
  } inner;
  View<float, 1> y;
  MINI_KERNEL void operator()(int64_t i) const { y(i) = inner.x[0](i) + inner.x[1](i); }
};

struct TwoMisses {
  View<const float, 1> x;
  View<float, 1> y;
  MINI_KERNEL void operator()(int64_t /*i*/) const {
    const float first = x(700);
    y(first + 100) = 0;
  }
};

struct MeanSquare {
  View<const float, 1> x;
  View<float, 1> loss;
  MINI_KERNEL float operator()(int64_t /*output*/, int64_t i) const { return x(i) * x(i); }
  MINI_KERNEL void finish(int64_t /*output*/, float sum) const {
    loss(0) = sum / static_cast<float>(x.dim(0));
  }
};

struct MeanSquareSlope {
  View<const float, 1> x, weight;
  View<float, 1> dx;
  MINI_KERNEL void operator()(int64_t i) const {
    dx(i) = 2 * x(i) * weight(0) / static_cast<float>(x.dim(0));
  }
};

#ifdef __CUDACC__
__global__ void scale_kernel(int64_t count, const float* factor, const float* x, float* y) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = *factor * x[i];
}
#endif

float* at(const mini::Tensor& tensor) { return tensor.data<float>(); }

struct Zero {
  MINI_KERNEL float operator()() const { return 0; }
};

class Audited : public mini::Layer {
  bool is(const char* kind) const { return kind_ == kind; }

  void setup(Setup& s) override {
    const mini::Options options = s.options("audited_param");
    kind_ = options.text("kind");
    batch_ = static_cast<float>(options.integer("batch"));
    shape_ = s.bottom(0).rank(2).shape();
    is("whole_batch_loss") ? s.loss() : s.top(0, shape_);
    if (is("adds_to_param_diff") || is("racing_sum") || is("races_by_place"))
      s.param({shape_[1]}, mini::Filler::constant(1));
    if (options.flag("declared")) {
      s.mixes_samples();
      s.estimates_gradient();
    }
    if (is("gpu_only")) s.runs_only_on(mini::DeviceKind::gpu);
    if (is("cpu_only")) s.runs_only_on(mini::DeviceKind::cpu);
    on_host_.assign(shape_.count(), 2);
  }

  void raw(Run& r, Raw::Formula formula, float* out, const float* a, const float* b = nullptr,
           float factor = 1) const {
    r.for_each({shape_.count()}, Raw{formula, out, a, b, factor, shape_[1], r.random()});
  }

  void centre(Run& r, float* out, const float* in) const {
    const mini::Tensor sums = r.temporary({shape_[0]});
    r.map(sums, Zero{});
    raw(r, Raw::row_sum, at(sums), in);
    raw(r, Raw::less_row_mean, out, in, at(sums));
  }

  // Writes one element at this offset, in the chosen batch alone.
  void strike(Run& r, float* near, int64_t offset) const {
    r.for_each({1}, Raw{Raw::wild, near, nullptr, nullptr, batch_, offset, r.random()});
  }

  // Stands for a static buffer, on either device.
  static float*& shared_slopes() {
    static float* slopes = nullptr;
    return slopes;
  }

  bool launch_by_hand([[maybe_unused]] Run& r) const {
#ifdef __CUDACC__
    if (!is("default_stream") && !is("waits") && !is("host_pointer") && !is("host_read") &&
        !is("only_launches"))
      return false;
    if (!r.on_gpu() && !is("only_launches")) return false;
    const auto stream = is("default_stream") ? nullptr : static_cast<cudaStream_t>(r.stream());
    const float* factor = is("host_pointer") ? on_host_.data() : at(r.constant({1}));
    if (is("host_read")) on_host_[0] = at(r.bottom(0))[3];
    scale_kernel<<<mini::ceil_div(shape_.count(), 256), 256, 0, stream>>>(
        shape_.count(), factor, at(r.bottom(0)), at(r.top(0)));
    if (is("waits")) cudaStreamSynchronize(stream);
    return true;
#else
    return false;
#endif
  }

  void forward(Run& r) const override {
    float* y = at(r.top(0));
    const float* x = at(r.bottom(0));
    const std::pair<const char*, Raw::Formula> formulas[] = {
        {"reads_past_end", Raw::next_less_this},
        {"reads_before_start", Raw::previous_or_this},
        {"running_minimum", Raw::least_so_far},
        {"mixes", Raw::first_row_added},
        {"kinks", Raw::threshold},
        {"ties", Raw::pair_max},
        {"dropout", Raw::dropped},
        {"straight_through", Raw::rounded},
        {"absorbs", Raw::naive_log1p}};
    for (const auto& [kind, formula] : formulas) {
      if (is(kind)) return raw(r, formula, y, x);
    }
    if (launch_by_hand(r)) return;
    if (is("atomics")) return centre(r, y, x);
    if (is("whole_batch_loss"))
      return r.reduce(1, shape_.count(), MeanSquare{r.bottom(0), r.top(0)});
    if (is("counts_calls")) return raw(r, Raw::scaled, y, x, nullptr, 1 + 1e-6F * ++calls_);
    if (is("changes_every_third_call"))
      return raw(r, Raw::scaled, y, x, nullptr, static_cast<int>(++calls_) % 3 == 0 ? 2 : 1);
    if (is("changes_constant")) r.constant({++calls_});
    if (is("races_by_place") || (is("keeps_pointer") && kept_ == nullptr)) kept_ = x;
    if (is("keeps_pointer")) return raw(r, Raw::scaled, y, kept_);
    if (is("small_temporary")) raw(r, Raw::scaled, at(r.temporary({shape_[0]})), x);
    if (is("nested_host_view")) {
      const mini::Tensor host(on_host_.data(), {shape_}, mini::DeviceKind::cpu, {});
      return r.for_each({shape_.count()}, Nested{{{r.bottom(0), host}}, r.top(0)});
    }
    if (is("shares_state")) {
      shared_slopes() = at(r.bottom(0));
      return raw(r, Raw::product, y, x, x);
    }
    raw(r, Raw::scaled, y, x);
    if (is("strikes_once")) r.for_each({1}, StrikesOnce{y, shape_.count(), batch_});
    if (is("late_wild_write")) strike(r, y, int64_t{1} << 42);
    if (const char* place = std::getenv("AUDITED_PLACE"); place != nullptr && is("late_far_write"))
      strike(r, mini::bits_as<float*>(std::stoull(place)), 0);
    if (is("late_overrun")) strike(r, y, shape_.count() + 3);
    if (is("two_misses")) r.for_each({1}, TwoMisses{r.bottom(0), r.top(0)});
    if (is("late_temporary_overrun")) strike(r, at(r.temporary({5})), 5);
  }

  void backward(Run& r) const override {
    float* dx = at(r.bottom_diff(0));
    const float* dy = at(r.top_diff(0));
    const float* x = at(r.bottom(0));
    if (is("kinks")) return raw(r, Raw::threshold_slope, dx, dy, x);
    if (is("ties")) return raw(r, Raw::pair_max_slope, dx, dy, x, r.on_gpu() ? 1 : 0);
    if (is("dropout")) return raw(r, Raw::dropped, dx, dy);
    if (is("absorbs")) return raw(r, Raw::log1p_slope, dx, dy, x);
    if (is("atomics")) return centre(r, dx, dy);
    if (is("whole_batch_loss"))
      return r.for_each({shape_.count()},
                        MeanSquareSlope{r.bottom(0), r.top_diff(0), r.bottom_diff(0)});
    if (is("shares_state")) {
      raw(r, Raw::product, dx, dy, shared_slopes());
      return raw(r, Raw::scaled, dx, dx, nullptr, 2);
    }
    raw(r, Raw::scaled, dx, dy, nullptr, is("reversed_sign") ? -1 : 1);
    if (is("strikes_once")) r.for_each({1}, StrikesOnce{dx, shape_.count(), batch_});
    if (is("adds_to_param_diff"))
      r.for_each({shape_[1]}, Raw{Raw::added_to, at(r.param_diff(0)), dy});
    if (is("racing_sum")) {
      r.map(r.param_diff(0), Zero{});
      r.for_each(shape_, SumRows{r.top_diff(0), r.param_diff(0)});
    }
    if (is("races_by_place")) {  // its result is steady, but changes with the buffers
      r.for_each(shape_, SumRows{r.top_diff(0), r.param_diff(0)});
      r.for_each({shape_[1]},
                 Raw{Raw::scaled, at(r.param_diff(0)), dy, nullptr, x == kept_ ? 1.0F : 2.0F});
    }
  }

  std::string kind_;
  float batch_ = 0;
  mini::Shape shape_;
  mutable std::vector<float> on_host_;
  mutable float calls_ = 0;
  mutable const float* kept_ = nullptr;
};

MINI_REGISTER_LAYER("Audited", Audited)
    .options("audited_param", {{"kind", ""}, {"batch", 0}, {"declared", false}});

}  // namespace
