// Layers and built-in ops, by name. Core knows no kernel: layers/ registers them.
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

}  // namespace mini

#define MINI_REGISTER_OP(name, function) MINI_AT_START_UP = ::mini::register_op(name, function)
