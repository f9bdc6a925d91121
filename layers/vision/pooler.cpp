#include "layers/vision/pooler.h"

#include "layers/vision/window.h"

namespace mini {

Pooler::Pooler(const Options& o, const Port& x) {
  o.hint("engine");
  const std::string method = o.text("pool");
  if (method == "STOCHASTIC")
    o.refuse("pool", "stochastic pooling is not supported", "use MAX or AVE");
  is_max_ = method == "MAX";
  const bool global = o.flag("global_pooling");
  const std::vector<int64_t> stride = window_option(o, "stride", "stride", false, 2, 1, 1);
  const std::vector<int64_t> pad = window_option(o, "pad", "pad", false, 2, 0, 0);
  if (global && (o.has("kernel_size") || o.has("kernel_h") || stride[0] * stride[1] != 1 ||
                 pad[0] + pad[1] != 0)) {
    o.refuse("global_pooling", "global_pooling is set together with a kernel, stride or pad",
             "remove one or the other");
  }
  const std::vector<int64_t> kernel =
      global ? x.shape().slice(2).dims()
             : window_option(o, "kernel_size", "kernel", false, 2, 1, std::nullopt);
  if (std::max(x.shape()[2], x.shape()[3]) > (1 << 30) || kernel[0] * kernel[1] > (1 << 24)) {
    throw Error(
        {.code = Code::size_overflow,
         .message =
             cat("pooling takes sides up to 2^30 and windows up to 2^24 pixels, and the bottom is ",
                 x.shape()),
         .help = "pool in two layers"});
  }
  rounds_up_ = o.text("round_mode") == "CEIL" && o.flag("ceil_mode");
  if (o.has("round_mode") && o.has("ceil_mode"))
    o.refuse("ceil_mode", "both round_mode and ceil_mode are set", "keep one of the two");
  for (int a = 0; a < 2; ++a) {
    if (pad[a] >= kernel[a])
      o.refuse("pad", cat("pad is ", pad[a], ", and the kernel ", kernel[a]),
               "pad must be smaller than the kernel");
    const int64_t in = x.dim(2 + a);
    const int64_t reach = in + 2 * pad[a] - kernel[a] + (rounds_up_ ? stride[a] - 1 : 0);
    if (reach < 0) {
      x.mismatch(cat("the kernel spans ", kernel[a], ", and the bottom ", x.shape(), " only ",
                     in + 2 * pad[a], " with its padding"),
                 "use a smaller kernel_size, global_pooling, or larger inputs");
    }
    int64_t out = reach / stride[a] + 1;
    if (pad[0] + pad[1] > 0 && (out - 1) * stride[a] >= in + pad[a]) --out;
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    Axis& axis = a == 0 ? v_ : h_;
    axis = {narrow(in), narrow(out), narrow(kernel[a]), narrow(stride[a]), narrow(pad[a])};
  }
}

// Runtimes disagree on ceil_mode, so it is spelt as padding.
OnnxWriter::Names Pooler::to_onnx(OnnxWriter& w, int tops) const {
  const auto inside = [](const Axis& a) {  // windows that reach the image
    return std::min(a.out, (a.in + a.pad - 1) / a.stride + 1);
  };
  const bool any_size = w.out().rank() == 4 && w.is_free(0, 2);
  const auto end_pad = [&](const Axis& a) {
    if (any_size) return a.pad + (rounds_up_ ? a.stride - 1 : 0);
    return std::max(a.start(inside(a) - 1) + a.kernel - a.in, 0);
  };
  const bool padded = v_.pad + h_.pad > 0;
  if (any_size && (end_pad(v_) >= v_.kernel || end_pad(h_) >= h_.kernel))
    w.refuse("the last window depends on the image's size", "set round_mode: FLOOR");
  OnnxWriter::Attributes attributes = {
      {"kernel_shape", Integers{v_.kernel, h_.kernel}},
      {"strides", Integers{v_.stride, h_.stride}},
      {"pads", Integers{v_.pad, h_.pad, end_pad(v_), end_pad(h_)}}};
  if (!is_max_) attributes.emplace_back("count_include_pad", padded ? 1 : 0);
  OnnxWriter::Names y =
      w.graph.node(is_max_ ? "MaxPool" : "AveragePool", w.bottoms(), attributes, tops);
  if (!is_max_ && padded && (end_pad(v_) > v_.pad || end_pad(h_) > h_.pad)) {
    Array corrections{{inside(v_), inside(h_)}, {}};
    for (int row = 0; row < inside(v_); ++row) {
      for (int column = 0; column < inside(h_); ++column) {
        corrections.values.push_back(static_cast<float>(v_.kernel * h_.kernel) /
                                     static_cast<float>(v_.counted(row) * h_.counted(column)));
      }
    }
    y[0] = w.op("Mul", {y[0], w.graph.constant(corrections)});
  }
  // ONNX counts the winners' places through the whole blob.
  if (tops > 1) y[1] = w.as_floats(w.op("Mod", {y[1], w.integers({w.in().count(2)})}));
  if (inside(v_) == v_.out && inside(h_) == h_.out) return y;
  if (tops > 1) {
    w.refuse("the mask of a window outside the image has no ONNX form",
             "remove the second top, or set round_mode: FLOOR");
  }
  const Integers pads = {0, 0, 0, 0, 0, 0, v_.out - inside(v_), h_.out - inside(h_)};
  return {w.op("Pad", {y[0], w.integers(pads)})};
}

}  // namespace mini
