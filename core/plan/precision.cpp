#include <algorithm>

#include "core/plan/passes.h"

namespace mini {

// bf16 holds integers only up to 256, so whatever ends up as a label or an index stays f32 all the
// way from its source. Walking backwards meets each reader before its producer.
std::vector<Type> choose_types(const Net& net, Type narrow) {
  const std::vector<Node>& nodes = net.nodes;
  std::vector<Type> types(nodes.size(), Type::f32);
  if (narrow == Type::f32) return types;
  std::vector<bool> exact(net.values.size());
  const auto counts = [](const Contract& contract) {
    return contract.domain.whole || contract.domain.ignores;
  };
  for (auto n = std::ssize(nodes) - 1; n >= 0; --n) {
    const Node& node = nodes[n];
    bool feeds_index = false;
    // The kernels of a custom layer know bf16, but not fp16.
    bool needs_f32 = narrow == Type::fp16 && !node.type->built_in && !node.formulas;
    for (const PortSpec& top : node.tops) {
      feeds_index |= exact[top.id];
      needs_f32 |= exact[top.id] && top.any_type;
    }
    types[n] = needs_f32 ? Type::f32 : narrow;
    for (const PortSpec& bottom : node.bottoms) {
      if (feeds_index || std::any_of(bottom.contracts.begin(), bottom.contracts.end(), counts)) {
        exact[bottom.id] = true;
      }
    }
  }
  return types;
}

}  // namespace mini
