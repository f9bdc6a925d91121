#include "layers/vision/convolver.h"

#include <bit>

namespace mini {
namespace {

Sliding window_of(const ConvShape& s, Type type) {
  const auto axis = [&](int a) {
    const auto narrow = [](int64_t size) {
      return static_cast<int>(std::min<int64_t>(size, INT32_MAX));
    };
    return Sliding::Axis{narrow(s.in[a]), narrow(s.out[a]), narrow(s.kernel[a]),
                         narrow(s.stride[a]), narrow(s.pad[a])};
  };
  return {axis(1), axis(2), false, type};
}

// cuDNN's quick kernels for many groups take only these widths, and the others are three to five
// times slower.
int64_t quick_width(int64_t width) {
  return width > 64 ? round_up(width, 64) : static_cast<int64_t>(std::bit_ceil<uint64_t>(width));
}

ConvShape with_quick_groups(ConvShape s, Type type) {
  if (!is_narrow(type) || s.groups < 3 || s.slab() > 0 || s.in_channels != s.out_channels) return s;
  s.in_channels = s.out_channels = s.groups * quick_width(s.in_channels / s.groups);
  return s;
}

// cuDNN copies a tensor whose pixels do not fill packs of 16 bytes, slowly and at each call. Those
// of f32 stay as they are, since a CPU would only pay for more channels.
ConvShape with_whole_packs(ConvShape s, Type type) {
  if (!is_narrow(type) || s.groups > 1) return s;
  s.in_channels = round_up(s.in_channels, 8);
  s.out_channels = round_up(s.out_channels, 8);
  return s;
}

// A tensor of one convolution as that of another, whose groups are wider or narrower.
Term regrouped(Term t, Convolution::Result which, const ConvShape& from, const ConvShape& to,
               Type type) {
  if (from.groups == 1 && which == Convolution::Result::w) {
    const int64_t taps = ConvShape::volume(to.kernel);
    return resized(t, {from.out_channels * taps, from.in_channels},
                   {to.out_channels * taps, to.in_channels}, type);
  }
  if (from.groups == 1) {  // the kernels beside the call do this on their way
    const int64_t channels = which == Convolution::Result::x ? to.in_channels : to.out_channels;
    return channels > t.dims()[2] ? pad_channels(t, channels, type)
                                  : slice_channels(t, 0, channels);
  }
  const int64_t has = from.in_channels / from.groups;
  const int64_t wanted = to.in_channels / to.groups;
  const auto each_row = [&](int64_t unit) {
    const int64_t rows = count_of(t.dims()) / (has * unit);
    const Shape before = {rows, has * unit};
    const Shape after = {rows, wanted * unit};
    return resized(t, before, after, type);
  };
  t = each_row(1);
  return which == Convolution::Result::w ? each_row(wanted * ConvShape::volume(to.kernel)) : t;
}

}  // namespace

Convolver::Convolver(const ConvShape& s, Type type) : shape_(s), type_(type) {
  const Sliding window = window_of(s, type);
  const bool picks = s.in[0] == 1 && window.is_small();
  is_product_ = ConvShape::volume(s.kernel) == 1 && s.pad == ConvShape::Axes{} &&
                (s.in == s.out || picks) && s.groups == 1 && s.in_channels % 8 == 0 &&
                s.out_channels % 8 == 0;
  if (is_depthwise(s) || (is_product_ && s.in != s.out)) window_ = window;
}

// A 1x1 convolution with a stride is a product over the pixels that it picks.
Term Convolver::picked(Term x) const {
  return window_ ? over_windows(Verb::pool, *window_, {x}) : x;
}

bool Convolver::is_depthwise(const ConvShape& s) {
  return s.groups > 1 && s.groups == s.in_channels && s.groups == s.out_channels &&
         s.in[0] * s.out[0] * s.kernel[0] == 1 && s.pad[0] == 0 &&
         ConvShape::volume(s.dilation) == 1 && ConvShape::volume(s.kernel) > 1 &&
         window_of(s, Type::f32).is_small();
}

Term Convolver::y(Term x, Term w, const char* label) const {
  if (is_product_) return matrix_product(picked(x), w, {.b = true}, {type_, type_}, label);
  if (window_) return over_windows(Verb::weigh, *window_, {x, w});
  return from_library(Convolution::Result::y, x, w, label);
}

Term Convolver::x(Term y, Term w, const char* label) const {
  if (is_product_) {
    const Term product = matrix_product(y, w, {}, {type_, type_}, label);
    return window_ ? over_windows(Verb::pool, window_->transpose(), {product}) : product;
  }
  if (window_) return over_windows(Verb::weigh, window_->transpose(), {y, w});
  return from_library(Convolution::Result::x, w, y, label);
}

Term Convolver::w(Term x, Term y) const {
  if (is_product_) return matrix_product(y, picked(x), {.a = true}, {type_, type_}, "weights");
  if (window_) return weights_gradient(window_->transpose(), y, x);
  return from_library(Convolution::Result::w, x, y, "weights");
}

Format Convolver::format_of(Convolution::Result which) const {
  const ConvShape& s = shape_;
  const Shape shape =
      which == Convolution::Result::x ? Shape{s.batch, s.in_channels, ConvShape::volume(s.in)}
      : which == Convolution::Result::y
          ? Shape{s.batch, s.out_channels, ConvShape::volume(s.out)}
          : Shape{s.out_channels, s.in_channels / s.groups, ConvShape::volume(s.kernel)};
  return {shape, type_, Layout::channels_last};
}

Term Convolver::from_library(Convolution::Result result, Term a, Term b, const char* label) const {
  using Result = Convolution::Result;
  if (const ConvShape wide = with_whole_packs(with_quick_groups(shape_, type_), type_);
      wide.in_channels > shape_.in_channels || wide.out_channels > shape_.out_channels) {
    const auto widened = [&](Term t, Result which) {
      return regrouped(which == Result::w ? t : t.as(dims_of(format_of(which))), which, shape_,
                       wide, type_);
    };
    a = widened(a, result == Result::x ? Result::w : Result::x);
    b = widened(b, result == Result::y ? Result::w : Result::y);
    const Term made = Convolver(wide, type_).from_library(result, a, b, label);
    return regrouped(made, result, wide, shape_, type_).as(dims_of(format_of(result)));
  }
  Call what{.op = "convolve",
            .label = label,
            .constants = Convolution{result, shape_},
            .result = format_of(result),
            .flops = shape_.flops(),
            .takes = result == Result::y ? Call::Takes::bias_and_relu : Call::Takes::nothing};
  if (result != Result::w && shape_.groups == 1)
    what.sums = sums_in_library(what.result, result == Result::x);
  if (result == Result::y && is_narrow(type_) && shape_.slab() > 0) what.sums = Call::Sums::moments;
  for (const Result which : {Result::x, Result::w, Result::y}) {
    if (which != result) what.operands.push_back(format_of(which));
  }
  return call(what, {a, b});
}

}  // namespace mini
