// The ONNX forms of the layers that slide a window, or resize.
#include <algorithm>

#include "core/export/onnx/step.h"

namespace mini::onnx {
namespace {

// One value for each of `axes`, from whichever of its forms the option has. Set-up has checked it.
Integers per_axis(const Options& o, const std::string& stem, Integers given, int axes,
                  int64_t fallback) {
  if (o.knows(stem + "_h") && (o.has(stem + "_h") || o.has(stem + "_w")))
    return {o.integer(stem + "_h"), o.integer(stem + "_w")};
  given.resize(axes, given.empty() ? fallback : given[0]);
  return given;
}

Tops convolution(const Step& s) {
  const Options o = s.options("convolution_param");
  const int axis = s.axis(o);
  // ONNX wants one batch axis and at least one spatial axis.
  const int spatial = s.in().rank() - axis - 1;
  const int axes = std::max(spatial, 1);
  const bool as_is = axis == 1 && spatial > 0;
  const Shape image = s.in().slice(axis) + ones(axes - spatial);
  const Shape kernel = s.weights[0].shape + ones(axes - spatial);
  const auto option = [&](const char* field, int64_t fallback) {
    return spatial == 0 ? Integers{fallback}
                        : per_axis(o, field, o.integers(field), axes, fallback);
  };
  const Shape pad(option("pad", 0));
  std::vector<Name> inputs = {
      as_is ? s.bottoms[0] : s.reshape(s.bottoms[0], (Shape{-1} + image).dims()),
      s.weight(0, kernel)};
  if (s.weights.size() > 1) inputs.push_back(s.weight(1));
  const Name y = s.op(s.node.spec.type == "Convolution" ? "Conv" : "ConvTranspose", inputs,
                      {{"kernel_shape", kernel.slice(2).dims()},
                       {"strides", option("stride", 1)},
                       {"pads", (pad + pad).dims()},
                       {"dilations", option("dilation", 1)},
                       {"group", o.integer("group")}});
  return {as_is ? y : s.shaped_as_top(y)};
}

// One spatial axis of a pooling. Runtimes disagree on ceil_mode, so it is spelt as padding.
struct Window {
  int64_t in, out, kernel, stride, pad;

  int64_t start(int64_t o) const { return o * stride - pad; }
  int64_t inside() const { return std::min(out, (in + pad - 1) / stride + 1); }  // reach the image
  int64_t end_pad() const { return std::max<int64_t>(start(inside() - 1) + kernel - in, 0); }

  // Caffe's mean counts padding, but not what hangs over it after rounding up.
  int64_t counted(int64_t o) const { return std::min(kernel, in + pad - start(o)); }
  bool overhangs() const { return end_pad() > pad; }
};

Name average(const Step& s, const Window& v, const Window& h, Attributes attributes) {
  const bool padded = v.pad + h.pad > 0;
  attributes["count_include_pad"] = padded ? 1 : 0;
  Name mean = s.op("AveragePool", s.bottoms, attributes);
  if (!padded || !(v.overhangs() || h.overhangs())) return mean;
  Array corrections{{v.inside(), h.inside()}, {}};
  for (int64_t y = 0; y < v.inside(); ++y) {
    for (int64_t x = 0; x < h.inside(); ++x) {
      corrections.values.push_back(static_cast<float>(v.kernel * h.kernel) /
                                   static_cast<float>(v.counted(y) * h.counted(x)));
    }
  }
  return s.op("Mul", {mean, s.graph.constant(corrections)});
}

Tops pool(const Step& s, bool is_max, const Window& v, const Window& h, int tops) {
  const Attributes attributes = {{"kernel_shape", Integers{v.kernel, h.kernel}},
                                 {"strides", Integers{v.stride, h.stride}},
                                 {"pads", Integers{v.pad, h.pad, v.end_pad(), h.end_pad()}}};
  Tops y = is_max ? s.graph.node("MaxPool", s.bottoms, attributes, tops)
                  : Tops{average(s, v, h, attributes)};
  if (tops > 1) {  // ONNX counts the winners' places through the whole blob
    y[1] = s.op("Cast", {s.op("Mod", {y[1], s.integers({v.in * h.in})})}, {{"to", kFloat}});
  }
  if (v.inside() == v.out && h.inside() == h.out) return y;
  if (tops > 1) {
    s.refuse("the mask of a window outside the image has no ONNX form",
             "remove the second top, or set round_mode: FLOOR");
  }
  const Name pads = s.integers({0, 0, 0, 0, 0, 0, v.out - v.inside(), h.out - h.inside()});
  return {s.op("Pad", {y[0], pads})};
}

Tops pooling(const Step& s) {
  const Options o = s.options("pooling_param");
  const bool is_max = o.text("pool") == "MAX";
  if (o.text("pool") == "STOCHASTIC") s.refuse("stochastic pooling has no ONNX form", "use AVE");
  const auto tops = static_cast<int>(s.node.tops.size());
  const bool global = o.flag("global_pooling");
  if (global && tops == 1) return {s.op(is_max ? "GlobalMaxPool" : "GlobalAveragePool", s.bottoms)};
  const Integers kernel =
      global ? s.in().slice(2).dims() : per_axis(o, "kernel", {}, 2, o.integer("kernel_size"));
  const Integers stride = per_axis(o, "stride", {}, 2, o.integer("stride"));
  const Integers pad = per_axis(o, "pad", {}, 2, o.integer("pad"));
  const auto window = [&](int a) {
    return Window{s.in()[2 + a], s.out()[2 + a], kernel[a], stride[a], pad[a]};
  };
  return pool(s, is_max, window(0), window(1), tops);
}

Tops pyramid(const Step& s) {
  const Options o = s.options("spp_param");
  std::vector<Name> levels;
  for (int level = 0; level < o.integer("pyramid_height"); ++level) {
    const auto window = [&](int64_t in) {
      const int64_t bins = int64_t{1} << level;
      const int64_t kernel = (in + bins - 1) / bins;
      const int64_t pad = (kernel * bins - in + 1) / 2;
      if (pad >= kernel) {
        s.refuse("a pyramid with bins of padding alone has no ONNX form",
                 "export at another input size with --shape");
      }
      return Window{in, bins, kernel, kernel, pad};
    };
    const bool is_max = o.text("pool") == "MAX";
    levels.push_back(s.op("Flatten", pool(s, is_max, window(s.in()[2]), window(s.in()[3]), 1)));
  }
  return {s.shaped_as_top(s.op("Concat", levels, {{"axis", 1}}))};
}

// Its pads can only be negative, and crop.
Tops interp(const Step& s) {
  const Options o = s.options("interp_param");
  Name x = s.bottoms[0];
  if (o.integer("pad_beg") + o.integer("pad_end") < 0) {
    for (const int axis : {2, 3})
      x = s.slice(x, axis, -o.integer("pad_beg"), s.in()[axis] + o.integer("pad_end"));
  }
  const Name sizes = s.op(
      "Concat", {s.size(0, 0), s.size(0, 1), s.integers(s.out().slice(2).dims())}, {{"axis", 0}});
  return {s.op("Resize", {x, "", "", sizes},
               {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}})};
}

Tops lrn(const Step& s) {
  const Options o = s.options("lrn_param");
  const int64_t size = o.integer("local_size");
  const float alpha = o.real("alpha");
  const float beta = o.real("beta");
  if (o.text("norm_region") == "ACROSS_CHANNELS") {
    return {s.op("LRN", s.bottoms,
                 {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", o.real("k")}})};
  }
  const Name& x = s.bottoms[0];
  const Name mean = s.op("AveragePool", {s.op("Mul", {x, x})},
                         {{"kernel_shape", Integers(2, size)},
                          {"pads", Integers(4, size / 2)},
                          {"count_include_pad", 1}});
  return {s.op("Mul", {x, s.op("Pow", {s.affine(mean, alpha, 1), s.scalar(-beta)})})};
}

}  // namespace

Forms vision_forms() {
  return {{"Convolution", convolution}, {"Deconvolution", convolution},
          {"Interp", interp},           {"LRN", lrn},
          {"Pooling", pooling},         {"SPP", pyramid}};
}

}  // namespace mini::onnx
