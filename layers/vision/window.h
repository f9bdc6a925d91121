// The options of a sliding window, which Caffe lets one write in three ways.
#pragma once

#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {

// One value for each spatial axis: from `field` given once or for each axis, or from STEM_h and
// STEM_w. Refuses values below `least`. With no `fallback` one of the forms is required.
std::vector<int64_t> window_option(const Options& options, const std::string& field,
                                   const std::string& stem, bool repeated, int axes, int64_t least,
                                   std::optional<int64_t> fallback);

// From a convolution_param, all but the channels and groups.
ConvShape read_windows(const Options& o, const Port& x, bool transposed);

// From a convolution_param. For a `transposed` one, it is the convolution that makes x from the
// top.
ConvShape read_convolution(const Options& o, const Port& x, bool transposed);

// `op` is Conv or ConvTranspose.
void convolution_to_onnx(OnnxWriter& w, const char* op, const ConvShape& shape, bool has_bias);

// The attributes of an ONNX operator with windows.
struct OnnxWindows {
  OnnxWindows(const OnnxReader& r, const Given& x, const Integers& of_weights);

  std::string convolution_options(const OnnxReader& r, int64_t outputs, const Integers& pad) const;

  Integers kernel, stride, dilation, before, after;
};

// With so many elements before and after each axis. `mode` is as a Pad layer has it.
Given as_padded(OnnxReader& r, Given x, const Integers& before, const Integers& after,
                const std::string& mode = "constant", double value = 0);

Shape last_axes(const ConvShape::Axes& axes, int count);

}  // namespace mini
