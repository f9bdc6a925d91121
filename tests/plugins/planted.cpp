// Layers that double their bottom, each with one planted bug, and "Twice" with none.
#include <mini.h>

#include <csignal>

#include "core/device/step_context.h"

namespace {

enum class Bug {
  none,
  view_miss,
  write_past_end,
  write_before_start,
  write_far_away,
  write_nowhere,
  skipped_output,
  changed_input,
  nan_in_backward,
  wrong_gradient,
  wrong_on_gpu,
  host_pointer,
  stale_pointer,
  undeclared_read,
  vast_workspace,
  takes_signal,
};

struct Twice {
  mini::View<const float, 1> x;
  mini::View<float, 1> y;
  float factor = 2;
  int64_t shift = 0;

  MINI_KERNEL void operator()(int64_t i) const { y(i) = factor * x(i + shift); }
};

struct Scribble {
  uintptr_t address;
  float value;

  MINI_KERNEL void operator()(int64_t /*i*/) const { *mini::bits_as<float*>(address) = value; }
};

struct ReadRaw {
  const float* x;
  mini::View<float, 1> y;

  MINI_KERNEL void operator()(int64_t i) const { y(i) = 2 * x[i]; }
};

template <Bug Planted>
class Doubler : public mini::Layer {
  void setup(mini::Setup& s) override {
    s.top(0, s.bottom(0).shape());
    s.backward_reads({});
    on_host_.resize(s.bottom(0).count());
  }

  void forward(mini::Run& r) const override {
    const int64_t count = r.top(0).count();
    const float factor = Planted == Bug::wrong_on_gpu && r.on_gpu() ? 2.5F : 2;
    r.for_each({Planted == Bug::skipped_output ? count - 1 : count},
               Twice{r.bottom(0), r.top(0), factor, Planted == Bug::view_miss ? 1 : 0});
    const auto scribble = [&](const mini::Tensor& near, int64_t element) {
      r.for_each({1},
                 Scribble{reinterpret_cast<uintptr_t>(near.raw()) + element * sizeof(float), 7});
    };
    if (Planted == Bug::write_past_end) scribble(r.top(0), count);
    if (Planted == Bug::write_before_start) scribble(r.bottom(0), -64);
    if (Planted == Bug::write_far_away) scribble(r.top(0), count + 300);
    if (Planted == Bug::write_nowhere) scribble(r.top(0), int64_t{1} << 44);
    if (Planted == Bug::changed_input) scribble(r.bottom(0), 1);
    if (Planted == Bug::takes_signal) std::signal(SIGTERM, SIG_DFL);
    if (Planted == Bug::host_pointer) r.for_each({count}, ReadRaw{on_host_.data(), r.top(0)});
    if (Planted == Bug::vast_workspace) r.temporary({int64_t{1} << 37, 2}, mini::Type::f32);
    remembered_ = r.bottom(0).data<float>();
  }

  void to_onnx(mini::OnnxWriter& w) const override {
    if (Planted != Bug::none) return Layer::to_onnx(w);
    w.top(0, w.op("Mul", {w.bottom(0), w.scalar(2)}));
  }

  void backward(mini::Run& r) const override {
    const int64_t count = r.top_diff(0).count();
    r.for_each({count},
               Twice{r.top_diff(0), r.bottom_diff(0), Planted == Bug::wrong_gradient ? 2.1F : 2});
    if (Planted == Bug::nan_in_backward)
      r.for_each({1},
                 Scribble{reinterpret_cast<uintptr_t>(r.bottom_diff(0).data<float>() + 2), NAN});
    if (Planted == Bug::stale_pointer) r.for_each({count}, ReadRaw{remembered_, r.bottom_diff(0)});
    if (Planted == Bug::undeclared_read) r.bottom(0);
  }

  std::vector<float> on_host_;
  mutable const float* remembered_ = nullptr;
};

// Asks the device for a convolution whose sizes do not fit each other, so that cuDNN refuses.
class BadConvolution : public mini::Layer {
  void setup(mini::Setup& s) override { s.top(0, s.bottom(0).shape()); }

  void forward(mini::Run& r) const override {
    const mini::ConvShape shape{.in = {1, 2, 2}, .out = {1, 3, 3}};
    r.context().device.convolve({.shape = shape, .x = r.bottom(0), .w = r.bottom(0), .y = r.top(0)},
                                r);
  }
};

MINI_REGISTER_LAYER("BadConvolution", BadConvolution);
MINI_REGISTER_LAYER("VastWorkspace", Doubler<Bug::vast_workspace>);
MINI_REGISTER_LAYER("TakesSignal", Doubler<Bug::takes_signal>);
MINI_REGISTER_LAYER("Twice", Doubler<Bug::none>);
MINI_REGISTER_LAYER("ViewMiss", Doubler<Bug::view_miss>);
MINI_REGISTER_LAYER("WritePastEnd", Doubler<Bug::write_past_end>);
MINI_REGISTER_LAYER("WriteBeforeStart", Doubler<Bug::write_before_start>);
MINI_REGISTER_LAYER("WriteFarAway", Doubler<Bug::write_far_away>);
MINI_REGISTER_LAYER("WriteNowhere", Doubler<Bug::write_nowhere>);
MINI_REGISTER_LAYER("SkippedOutput", Doubler<Bug::skipped_output>);
MINI_REGISTER_LAYER("ChangedInput", Doubler<Bug::changed_input>);
MINI_REGISTER_LAYER("NanInBackward", Doubler<Bug::nan_in_backward>);
MINI_REGISTER_LAYER("WrongGradient", Doubler<Bug::wrong_gradient>);
MINI_REGISTER_LAYER("WrongOnGpu", Doubler<Bug::wrong_on_gpu>);
MINI_REGISTER_LAYER("HostPointer", Doubler<Bug::host_pointer>);
MINI_REGISTER_LAYER("StalePointer", Doubler<Bug::stale_pointer>);
MINI_REGISTER_LAYER("UndeclaredRead", Doubler<Bug::undeclared_read>);

}  // namespace
