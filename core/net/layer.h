// The interface that every layer implements, built in or custom, and how it gets its name.
#pragma once

#include <functional>
#include <memory>

#include "core/config/layer_traits.h"
#include "core/net/deployment.h"
#include "core/net/onnx_writer.h"
#include "core/net/run.h"
#include "core/net/setup.h"

namespace mini {

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void setup(Setup& s) = 0;
  virtual void forward(Run& r) const;
  virtual void backward(Run& r) const;

  // The rest are optional, and are called after setup().

  // Brings the blobs that a weights file holds for this layer into the order and shapes of its own.
  virtual void adapt_weights(std::vector<Array>& /*stored*/) const {}

  // Export first lets each layer put others in its place: Caffe's own, where they compute the same.
  virtual void as_caffe_layers(Rewrite& /*rewrite*/) const {}

  // Then a layer that is an affine map of each channel is folded into the one before, if that can
  // absorb the map into its weights.
  virtual std::optional<Affine> as_affine(const std::vector<Array>& /*weights*/) const {
    return {};
  }
  virtual bool absorb(const Affine& /*affine*/, LayerDraft& /*self*/) const { return false; }

  // Gives each top its tensor. By default a layer whose tops are aliases is written, and any other
  // is refused.
  virtual void to_onnx(OnnxWriter& w) const;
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
  LayerType& each_bottom_alone();

  LayerType& traits(const LayerTraits& traits);

  // What it computes, for the manual.
  LayerType& doc(const std::string& text);

  // Options, and shapes of bottoms, on which the layer is tested. The manual shows the first.
  LayerType& example(const std::string& options, const std::vector<Shape>& bottoms, int tops = 1);

  struct Example {
    std::string options;
    std::vector<Shape> bottoms;
    int tops = 1;
  };

  std::string name;
  Factory make = nullptr;
  std::optional<GpuCode> gpu_code;
  bool built_in = false;  // any other is custom, and debug mode trusts it with nothing
  std::string plugin;     // its file, if it was loaded
  bool splits = false;
  std::string description;
  std::vector<Example> examples;
  std::vector<std::string> declared_blocks;
};

// Loads a shared library, whose layers register themselves, and gives their types.
std::vector<std::string> load_plugin(const std::string& path);

// The blocks that hold a type's options, such as "convolution_param". Throws unknown-layer.
std::vector<std::string> option_blocks(const std::string& type);

// It changes with every release whose headers lay anything out differently.
inline constexpr int kAbi = 5;

// Its first two parameters must stay as they are, so that any release can refuse any other's layer.
LayerType& register_layer(int abi, const char* name, LayerType::Factory make,
                          std::optional<GpuCode> gpu_code, bool built_in);

}  // namespace mini

#define MINI_JOIN_NOW(a, b) a##b
#define MINI_JOIN(a, b) MINI_JOIN_NOW(a, b)
#define MINI_AT_START_UP [[maybe_unused]] static const auto MINI_JOIN(mini_registered_, __COUNTER__)
