// The interface that every layer implements, built in or custom, and how it gets its name.
#pragma once

#include <functional>
#include <memory>

#include "core/net/run.h"
#include "core/net/setup.h"

namespace mini {

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void setup(Setup& s) = 0;
  virtual void forward(Run& r) const;
  virtual void backward(Run& r) const;
};

// Present if nvcc compiled the layer. Without it the layer runs on the host, between copies.
struct GpuCode {
  const char* architectures;
  int (*try_launch)();  // returns a cudaError_t
};

class LayerType {
 public:
  using Factory = std::unique_ptr<Layer> (*)();

  // The layer's own block in a prototxt: options("focal_param", {{"gamma", 2.0}}).
  LayerType& options(const std::string& block, const std::vector<Field>& fields);

  // Given several bottoms, the layer is applied to each alone, with the same parameters.
  LayerType& each_bottom_alone() {
    splits = true;
    return *this;
  }

  std::string name;
  Factory make = nullptr;
  std::optional<GpuCode> gpu_code;
  bool splits = false;
  std::string plugin;  // its file; empty for a layer that is built in
};

LayerType& register_layer(const std::string& name, LayerType::Factory make,
                          std::optional<GpuCode> gpu_code);

}  // namespace mini

#define MINI_JOIN_NOW(a, b) a##b
#define MINI_JOIN(a, b) MINI_JOIN_NOW(a, b)
#define MINI_AT_START_UP [[maybe_unused]] static const auto MINI_JOIN(mini_registered_, __COUNTER__)
