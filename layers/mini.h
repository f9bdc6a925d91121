// minitrain's public API. docs/custom-layers.md shows how to write a layer with it, and
// docs/embedding.md how to run nets from your own program.
#pragma once

#include "core/api/embedding.h"
#include "core/api/layer_check.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/net/layer.h"
#include "layers/api/launch.h"

#ifdef __CUDACC__
#define MINI_TEXT_NOW(...) #__VA_ARGS__
#define MINI_TEXT(...) MINI_TEXT_NOW(__VA_ARGS__)
#define MINI_GPU_CODE (::mini::GpuCode{MINI_TEXT(__CUDA_ARCH_LIST__), ::mini::cuda::try_launch})
#else
#define MINI_GPU_CODE std::nullopt
#endif

#ifndef MINI_BUILT_IN  // which minitrain's own build defines
#define MINI_BUILT_IN false
#endif

// MINI_REGISTER_LAYER("Type", Class), then any of LayerType's calls, then a semicolon.
#define MINI_REGISTER_LAYER(name, ...)                                                    \
  MINI_AT_START_UP = &::mini::register_layer(                                             \
      ::mini::kAbi, name,                                                                 \
      []() -> std::unique_ptr<::mini::Layer> { return std::make_unique<__VA_ARGS__>(); }, \
      MINI_GPU_CODE, MINI_BUILT_IN)
