// What parses and is not run, each with what to do instead. docs/caffe.md has the same list.
#pragma once

#include "core/config/options.h"

namespace mini {

// For a type that is not registered: throws unknown-layer if it is Caffe's or a fork's.
void refuse_if_unsupported(const std::string& type);

// Throws config-invalid for a fork's option that would change results, and that no layer reads.
void refuse_unsupported_options(const Options& layer);

// For a layer's name in PyTorch, Keras or ONNX, in any letter case: ours. Otherwise "".
std::string advice_for_foreign_type(const std::string& type);

}  // namespace mini
