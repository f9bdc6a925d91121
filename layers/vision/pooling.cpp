// Pooling: the maximum or the mean of each window.
#include "core/formula/primitives.h"
#include "layers/vision/large_windows.h"

namespace mini {
namespace {

class Pooling : public Layer {
  enum class Form : uint8_t { global_mean, small_windows, large_windows };

  void setup(Setup& s) override {
    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    const Shape out = pooler_.emplace(s.options("pooling_param"), x).pooled(x.shape());
    s.top(0, out).any_type().channels_last();
    const bool is_max = pooler_->is_max();
    const bool has_mask = is_max && s.top_count() > 1;
    if (has_mask) s.top(1, out).no_gradient();

    // Kernels of formulas take windows that all reach the image, and that all count alike.
    const auto is_even = [&](const Pooler::Axis& a) {
      return a.start(a.out - 1) < a.in && (is_max || a.counted(a.out - 1) == a.kernel);
    };
    const bool small = window(Type::f32).is_small() && !has_mask && is_even(pooler_->vertical()) &&
                       is_even(pooler_->horizontal());
    form_ = !is_max && pooler_->is_global() ? Form::global_mean
            : small                         ? Form::small_windows
                                            : Form::large_windows;
    if (form_ != Form::large_windows) s.formulas();

    // The winner is kept as its place in the window, which for all but huge windows fits a byte.
    const Type winners = window(Type::f32).taps() <= 256 ? Type::u8 : Type::f32;
    s.backward_reads(is_max ? std::vector<Slot>{s.scratch(out).typed(winners).channels_last()}
                            : std::vector<Slot>{});
  }

  void forward(Run& r) const override {
    if (form_ == Form::large_windows) return pool_large_windows(r, *pooler_);
    const Term x = r.bottom(0);
    const Sliding w = window(r.top(0).type());
    if (form_ == Form::global_mean) return r.write(r.top(0), x.mean({x.dims()[0], 1, x.dims()[2]}));
    if (!pooler_->is_max()) return r.write(r.top(0), over_windows(Verb::pool, w, {x}) * share());
    r.write(r.top(0), over_windows(Verb::largest, w, {x}));
    r.write(r.scratch(0), over_windows(Verb::winner, w, {x}));
  }

  void backward(Run& r) const override {
    if (form_ == Form::large_windows) return unpool_large_windows(r, *pooler_);
    const Term dy = r.top_diff(0);
    const Sliding w = window(r.top_diff(0).type()).transpose();
    r.write(r.bottom_diff(0), form_ == Form::global_mean ? dy * share()
                              : pooler_->is_max() ? over_windows(Verb::route, w, {dy, r.scratch(0)})
                                                  : over_windows(Verb::pool, w, {dy}) * share());
  }

  // Rounding down has no form in Caffe 1.0, and keeps the spelling that it came with.
  void as_caffe_layers(Rewrite& rewrite) const override {
    Options& layer = rewrite.layers[0].options;
    const Options o = layer.child("pooling_param");
    if (o.text("round_mode") == "CEIL") layer.clear("pooling_param.round_mode");
    if (o.flag("ceil_mode")) layer.clear("pooling_param.ceil_mode");
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto tops = static_cast<int>(w.tops().size());
    if (tops > 1 || !w.options("pooling_param").flag("global_pooling"))
      return w.tops(pooler_->to_onnx(w, tops));
    w.top(0, w.op(pooler_->is_max() ? "GlobalMaxPool" : "GlobalAveragePool", w.bottoms()));
  }

  Sliding window(Type type) const {
    const auto axis = [](const Pooler::Axis& a) {
      return Sliding::Axis{a.in, a.out, a.kernel, a.stride, a.pad};
    };
    return {axis(pooler_->vertical()), axis(pooler_->horizontal()), false, type};
  }

  float share() const { return 1 / static_cast<float>(window(Type::f32).taps()); }

  std::optional<Pooler> pooler_;
  Form form_ = Form::large_windows;
};

MINI_REGISTER_LAYER("Pooling", Pooling)
    .doc(
        "The maximum or the mean of each window. Each side of the top has the size `(size + 2 *"
        " pad - kernel_size) / stride + 1`, rounded up unless `round_mode` is FLOOR. The mean "
        "counts padding. For the maximum, a second top gets each winner's place. STOCHASTIC is "
        "refused.")
    .example("pooling_param { pool: MAX kernel_size: 2 stride: 2 }", {{2, 8, 5, 4}})
    .example("pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 }", {{2, 8, 6, 5}})
    .example("pooling_param { pool: MAX kernel_size: 2 stride: 3 }", {{1, 11, 6, 6}}, 2)
    .example("pooling_param { pool: MAX kernel_size: 3 pad: 1 }", {{1, 16, 4, 3}})
    .example("pooling_param { pool: MAX global_pooling: true }", {{1, 2, 17, 16}})
    .example("pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", {{2, 3, 6, 5}})
    .example("pooling_param { pool: AVE kernel_size: 3 stride: 2 ceil_mode: false }",
             {{1, 2, 6, 5}})
    .example("pooling_param { pool: AVE global_pooling: true }", {{2, 8, 5, 3}})
    .example("pooling_param { pool: AVE kernel_size: 8 stride: 4 }", {{1, 8, 9, 13}});

}  // namespace
}  // namespace mini
