// Layers, built-in ops and fusion patterns, by name. Core knows no kernel: layers/ registers them.
#pragma once

#include <map>

#include "core/net/layer.h"

namespace mini {

const std::map<std::string, LayerType>& layer_types();
const LayerType& find_layer_type(const std::string& name);  // throws unknown-layer

// An op is a step that the plan inserts: a conversion, a sum, a validator, the update.
using Op = void (*)(Run&);
bool register_op(const std::string& name, Op op);
Op find_op(const std::string& name);

// A chain of layers, each the only reader of the one before, that one layer can stand for. That
// layer is set up with the first one's options. Its bottoms are the first one's and then the
// others' further ones; its parameters are all of theirs, in order.
struct Fusion {
  std::vector<std::string> types;

  // Given the layers of a match; null if their options rule it out.
  std::function<std::unique_ptr<Layer>(const std::vector<const Node*>&)> make;
};
bool register_fusion(Fusion fusion);
const std::vector<Fusion>& fusions();  // the longest first

}  // namespace mini

#define MINI_REGISTER_OP(name, function) MINI_AT_START_UP = ::mini::register_op(name, function)
#define MINI_REGISTER_FUSION(...) MINI_AT_START_UP = ::mini::register_fusion({__VA_ARGS__})
