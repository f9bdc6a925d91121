// Pooling: the maximum or the mean of each window.
#include "core/formula/primitives.h"
#include "core/import/reader.h"
#include "layers/vision/large_windows.h"
#include "layers/vision/window.h"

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
    if (!pooler_->is_max()) return r.write(r.top(0), window_means(w, x));
    r.write(r.top(0), over_windows(Verb::largest, w, {x}));
    r.write(r.scratch(0), over_windows(Verb::winner, w, {x}));
  }

  void backward(Run& r) const override {
    if (form_ == Form::large_windows) return unpool_large_windows(r, *pooler_);
    const Term dy = r.top_diff(0);
    const Sliding w = window(r.top_diff(0).type()).transpose();
    r.write(r.bottom_diff(0), form_ == Form::global_mean ? dy * share()
                              : pooler_->is_max() ? over_windows(Verb::route, w, {dy, r.scratch(0)})
                                                  : window_means(w, dy));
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

MINI_REGISTER_IMPORT({"GlobalAveragePool", "GlobalMaxPool"}, [](OnnxReader& r) {
  const Given& x = r.in();
  const Shape images = {x.dim(0), x.dim(1), x.shape.count(2) / x.dim(-1), x.dim(-1)};
  return r.net
      .add("Pooling", {x.reshaped(images)},
           cat("pooling_param { pool: ", r.type() == "GlobalMaxPool" ? "MAX" : "AVE",
               " global_pooling: true }"))
      .reshaped(x.shape.slice(0, 2) + ones(x.rank() - 2));
});

// Where the layer's own padding gives other windows, a Pad layer comes first, and a mean is then
// corrected for what it should not have counted.
Givens as_pooling(OnnxReader& r, int tops) {
  const bool is_max = r.type() == "MaxPool";
  OnnxWindows w(r, r.in(), {});
  require(w.kernel.size() <= 2 && each_or_all(w.dilation) == "1",
          "it has three axes, or dilations");
  r.expect("storage_order", 0);
  const bool rounds_up = r.integer("ceil_mode", 0) != 0;
  const bool counts_pads = r.integer("count_include_pad", 0) != 0;
  const bool is_line = w.kernel.size() == 1;
  Given x =
      r.in().reshaped({r.in().dim(0), r.in().dim(1), is_line ? 1 : r.in().dim(2), r.in().dim(-1)});
  for (Integers* list : {&w.kernel, &w.stride, &w.before, &w.after}) {
    if (is_line) list->insert(list->begin(), list == &w.kernel || list == &w.stride ? 1 : 0);
  }
  Integers out;
  Integers reach;  // beyond the end
  for (int a = 0; a < 2; ++a) {
    const int64_t room = x.dim(a + 2) + w.before[a] + w.after[a] - w.kernel[a];
    require(room >= 0 && std::max(w.before[a], w.after[a]) < w.kernel[a],
            "a window holds only padding");
    out.push_back((room + (rounds_up ? w.stride[a] - 1 : 0)) / w.stride[a] + 1);
    if ((out[a] - 1) * w.stride[a] >= x.dim(a + 2) + w.before[a]) --out[a];
    reach.push_back(std::max<int64_t>(
        (out[a] - 1) * w.stride[a] + w.kernel[a] - w.before[a] - x.dim(a + 2), 0));
  }
  const auto pool = [&](const Integers& pad, bool up) {
    const auto field = [](const char* whole, const char* stem, const Integers& v) {
      return v[0] == v[1] ? cat(' ', whole, ": ", v[0])
                          : cat(' ', stem, "_h: ", v[0], ' ', stem, "_w: ", v[1]);
    };
    return r.net.add_with_tops(
        "Pooling", {x},
        cat("pooling_param { pool: ", is_max ? "MAX" : "AVE",
            field("kernel_size", "kernel", w.kernel), field("stride", "stride", w.stride),
            pad == Integers{0, 0} ? "" : field("pad", "pad", pad), up ? "" : " round_mode: FLOOR",
            " }"),
        {}, tops);
  };
  const auto counted = [&](int a, int64_t o, int64_t before, int64_t after) {
    const int64_t start = o * w.stride[a] - w.before[a];
    return static_cast<double>(std::min(start + w.kernel[a], x.dim(a + 2) + after) -
                               std::max(start, -before));
  };
  const bool spans =
      x.dim(2) + 2 * w.before[0] >= w.kernel[0] && x.dim(3) + 2 * w.before[1] >= w.kernel[1];
  Givens y;
  bool fits = false;
  for (int up = 0; up < 2 && spans && !fits; ++up) {
    y = pool(w.before, up == 1);
    fits = y[0].shape.slice(2).dims() == out;
  }
  std::vector<double> factors(is_max ? 0 : tracked_count(Shape(out)), 1);
  for (int64_t i = 0; i < std::ssize(factors); ++i) {
    for (int a = 0; a < 2; ++a) {
      const int64_t o = a == 0 ? i / out[1] : i % out[1];
      factors[i] *=
          (fits ? counted(a, o, w.before[a], w.before[a]) : static_cast<double>(w.kernel[a])) /
          counted(a, o, counts_pads ? w.before[a] : 0, counts_pads ? w.after[a] : 0);
    }
  }
  if (!fits) {
    require(tops == 1, "its padding is uneven");
    x = as_padded(r, x, {0, 0, w.before[0], w.before[1]}, {0, 0, reach[0], reach[1]},
                  is_max ? "edge" : "constant");
    y = pool({0, 0}, false);
  }
  if (std::ranges::count(factors, 1) < std::ssize(factors))
    y[0] = r.net.add("Scale", {y[0]}, "scale_param { axis: 2 num_axes: 2 }",
                     {Given::constant(Shape(out), factors)});
  for (Given& top : y) top = top.reshaped(top.shape.slice(0, 2) + top.shape.slice(is_line ? 3 : 2));
  return y;
}

MINI_REGISTER_IMPORT({"MaxPool", "AveragePool"}, [](OnnxReader& r) { return as_pooling(r, 1)[0]; });

// ONNX counts the winners' places through the whole blob, and we through one channel.
MINI_REGISTER_IMPORT({"Mod(places=MaxPool.1(x), #area)"}, [](OnnxReader& r) {
  OnnxReader pooling = r.of("places");
  require(r["x"].rank() > 2 && r.scalar("area") == static_cast<double>(r["x"].shape.count(2)),
          "it is not a channel's area");
  Given places = as_pooling(pooling, 2)[1];
  places.integral = true;
  return places;
});

}  // namespace
}  // namespace mini
