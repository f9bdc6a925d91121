#include "layers/vision/window.h"

#include <algorithm>

namespace mini {

std::vector<int64_t> window_option(const Options& options, const std::string& field,
                                   const std::string& stem, bool repeated, int axes, int64_t least,
                                   std::optional<int64_t> fallback) {
  const std::string height = stem + "_h";
  const std::string width = stem + "_w";
  std::vector<int64_t> values;
  std::string given = field;
  if (options.knows(height) && (options.has(height) || options.has(width))) {
    given = options.has(height) ? height : width;
    if (options.has(field))
      options.refuse(given, cat("both ", field, " and ", given, " are set"),
                     "keep one of the two forms");
    if (axes != 2)
      options.refuse(given, cat(given, " is for two spatial axes, and the bottom has ", axes),
                     "use " + field);
    if (least > 0 && options.has(height) != options.has(width)) {
      options.refuse(given, cat(given, " is set alone"), cat("set both ", height, " and ", width));
    }
    values = {options.integer(height), options.integer(width)};
  } else if (options.has(field)) {
    values = repeated ? options.integers(field) : std::vector{options.integer(field)};
  } else if (fallback) {
    values = {*fallback};
  } else {
    options.refuse("", field + " is not set", cat("set ", field, ", or ", height, " and ", width));
  }
  for (const int64_t value : values) {
    constexpr int64_t kLargest = 1 << 24;
    if (value < least || value > kLargest) {
      options.refuse(given, cat(given, " is ", value),
                     cat("set it between ", least, " and ", kLargest));
    }
  }
  if (values.size() == 1) values.resize(axes, values[0]);
  if (std::ssize(values) != axes) {
    options.refuse(given,
                   cat(field, " is given ", values.size(), " times, and the bottom has ", axes,
                       " spatial axes"),
                   "give it once, or once for each axis");
  }
  return values;
}

ConvShape read_windows(const Options& o, const Port& x, bool transposed) {
  o.hint("engine");
  o.hint("force_nd_im2col");
  const int axis = x.axis(o, "axis");
  const Shape in = x.shape().slice(axis + 1);
  const int axes = in.rank();
  if (axes == 0 &&
      std::ranges::any_of(o.integers("kernel_size"), [](int64_t k) { return k > 1; })) {
    x.mismatch(cat("the bottom ", x.shape(), " is flat, with no axis for the kernel to move along"),
               "give the rows their channels, height and width with a Reshape layer, or use "
               "InnerProduct");
  }
  if (axes > 3)
    x.mismatch(cat("the bottom ", x.shape(), " has ", axes, " spatial axes"),
               "a convolution takes up to 3");
  ConvShape s{.batch = x.shape().count(0, axis)};
  const auto put = [&](ConvShape::Axes& to, const std::vector<int64_t>& from) {
    std::copy(from.begin(), from.end(), to.end() - axes);
  };
  put(s.in, in.dims());
  put(s.kernel, window_option(o, "kernel_size", "kernel", true, axes, 1, std::nullopt));
  put(s.stride, window_option(o, "stride", "stride", true, axes, 1, 1));
  put(s.pad, window_option(o, "pad", "pad", true, axes, 0, 0));
  put(s.dilation, window_option(o, "dilation", "dilation", true, axes, 1, 1));
  for (int a = 0; a < 3; ++a) {
    const int64_t reach = s.dilation[a] * (s.kernel[a] - 1) + 1;
    const int64_t padded = s.in[a] + 2 * s.pad[a];
    if (!transposed && reach > padded) {
      x.mismatch(cat("the kernel spans ", reach, ", and the bottom ", x.shape(), " only ", padded,
                     " with its padding"),
                 "use a smaller kernel_size, more pad, or larger inputs");
    }
    s.out[a] = transposed ? s.stride[a] * (s.in[a] - 1) + reach - 2 * s.pad[a]
                          : (padded - reach) / s.stride[a] + 1;
  }
  if (transposed) std::swap(s.in, s.out);
  return s;
}

ConvShape read_convolution(const Options& o, const Port& x, bool transposed) {
  ConvShape s = read_windows(o, x, transposed);
  s.in_channels = x.dim(x.axis(o, "axis"));
  s.out_channels = o.extent("num_output");
  s.groups = o.extent("group");
  if (s.in_channels % s.groups != 0 || s.out_channels % s.groups != 0) {
    o.refuse("group",
             cat("group is ", s.groups, ", with ", s.in_channels, " channels in and ",
                 s.out_channels, " out"),
             "group must divide both");
  }
  if (transposed) std::swap(s.in_channels, s.out_channels);
  return s;
}

Shape last_axes(const ConvShape::Axes& axes, int count) {
  return Shape(std::vector<int64_t>(axes.end() - count, axes.end()));
}

OnnxWindows::OnnxWindows(const OnnxReader& r, const Given& x, const Integers& of_weights)
    : kernel(r.integers("kernel_shape", of_weights)),
      stride(r.integers("strides", Integers(kernel.size(), 1))),
      dilation(r.integers("dilations", Integers(kernel.size(), 1))),
      before(r.integers("pads", Integers(2 * kernel.size()))) {
  const size_t axes = kernel.size();
  const auto fit = [](const Integers& list, size_t size, int64_t least) {
    return list.size() == size &&
           std::ranges::all_of(list, [&](int64_t n) { return n >= least && n < (1 << 24); });
  };
  require(axes > 0 && std::ssize(kernel) + 2 == x.rank() && fit(kernel, axes, 1) &&
              fit(stride, axes, 1) && fit(dilation, axes, 1) && fit(before, 2 * axes, 0),
          "its kernel, strides and pads do not fit its input");
  after.assign(before.begin() + std::ssize(kernel), before.end());
  before.resize(axes);
  const std::string automatic = r.text("auto_pad", "NOTSET");
  if (automatic == "NOTSET" || automatic == "VALID") return;
  require((automatic == "SAME_UPPER" || automatic == "SAME_LOWER") && r.type() != "ConvTranspose",
          cat("auto_pad is ", automatic, ", which is not supported"));
  for (size_t a = 0; a < axes; ++a) {
    const int64_t in = x.dim(static_cast<int>(a) + 2);
    const int64_t total = std::max<int64_t>(
        (in - 1) / stride[a] * stride[a] + dilation[a] * (kernel[a] - 1) + 1 - in, 0);
    before[a] = (total + (automatic == "SAME_LOWER" ? 1 : 0)) / 2;
    after[a] = total - before[a];
  }
}

std::string OnnxWindows::convolution_options(const OnnxReader& r, int64_t outputs,
                                             const Integers& pad) const {
  const auto field = [](const char* name, const Integers& values, const char* usual) {
    return each_or_all(values) == usual ? "" : cat(' ', name, ": ", each_or_all(values));
  };
  return cat("convolution_param { num_output: ", outputs, r.has(2) ? "" : " bias_term: false",
             field("kernel_size", kernel, ""), field("stride", stride, "1"), field("pad", pad, "0"),
             field("dilation", dilation, "1"), field("group", {r.integer("group", 1)}, "1"), " }");
}

// ONNX wants one batch axis and at least one spatial axis.
void convolution_to_onnx(OnnxWriter& w, const char* op, const ConvShape& shape, bool has_bias) {
  const int spatial = w.param_shape(0).rank() - 2;
  const int axis = w.in().rank() - spatial - 1;
  const int axes = std::max(spatial, 1);
  const bool as_is = axis == 1 && spatial > 0;
  const Shape images = Shape{-1} + w.in().slice(axis) + ones(axes - spatial);
  const Shape pad = last_axes(shape.pad, axes);
  OnnxWriter::Names inputs = {as_is ? w.bottom(0) : w.reshape(w.bottom(0), images.dims()),
                              w.param(0, w.param_shape(0) + ones(axes - spatial))};
  if (has_bias) inputs.push_back(w.param(1));
  const auto y = w.op(op, inputs,
                      {{"kernel_shape", last_axes(shape.kernel, axes).dims()},
                       {"strides", last_axes(shape.stride, axes).dims()},
                       {"pads", (pad + pad).dims()},
                       {"dilations", last_axes(shape.dilation, axes).dims()},
                       {"group", shape.groups}});
  w.top(0, as_is ? y : w.shaped_as_top(y));
}

}  // namespace mini
