// Replaces chains of layers by the fused layers that layers/ has registered.
#include <algorithm>

#include "core/plan/passes.h"

namespace mini {
namespace {

class Matcher {
 public:
  Matcher(const Net& net, const PlanRequest& request)
      : net_(net), reader_(net.values.size(), -1), taken_(net.nodes.size()) {
    for (const Node& node : net.nodes) {
      for (size_t i = 0; i < node.bottoms.size(); ++i) {
        const PortSpec& bottom = node.bottoms[i];
        const Value& value = net.values[bottom.id];
        const bool stopped = !node.spec.propagate_down.empty();
        if (value.readers == 1 && value.loss_weight == 0 && bottom.contracts.empty() && !stopped) {
          reader_[bottom.id] = node.members[0];
        }
      }
    }
    for (const int id : request.kept_values) reader_[id] = -1;
    for (const int id : request.given_diffs) reader_[id] = -1;
    for (const int node : request.unfused) taken_[node] = true;
  }

  std::optional<Node> fuse_from(int head) {
    for (const Fusion& fusion : fusions()) {
      const std::vector<const Node*> chain = follow(head, fusion.types);
      if (chain.empty()) continue;
      std::shared_ptr<Layer> layer = fusion.make(chain);
      if (!layer) continue;
      for (const Node* node : chain) taken_[node->members[0]] = true;
      return merge(chain, std::move(layer));
    }
    return std::nullopt;
  }

 private:
  std::vector<const Node*> follow(int at, const std::vector<std::string>& types) const {
    std::vector<const Node*> chain;
    for (const std::string& type : types) {
      if (at < 0 || taken_[at] || net_.nodes[at].spec.type != type) return {};
      const Node& node = net_.nodes[at];
      chain.push_back(&node);
      at = node.tops.size() == 1 ? reader_[node.tops[0].id] : -1;
    }
    return chain;
  }

  static Node merge(const std::vector<const Node*>& chain, std::shared_ptr<Layer> layer) {
    const Node& head = *chain.front();
    Node fused{
        .spec = head.spec, .type = head.type, .layer = std::move(layer), .random = head.random};
    fused.spec.tops = chain.back()->spec.tops;
    fused.spec.bottoms.clear();
    fused.spec.loss_weights.clear();
    std::vector<int> params;
    int inner = -1;
    for (const Node* node : chain) {
      fused.members.push_back(node->members[0]);
      if (node != &head) {
        fused.spec.name += '+' + node->spec.name;
        fused.spec.type += '+' + node->spec.type;
      }
      for (size_t i = 0; i < node->bottoms.size(); ++i) {
        const PortSpec& b = node->bottoms[i];
        if (b.id == inner) continue;
        fused.bottoms.push_back(
            {.id = b.id, .shape = b.shape, .seen = b.shape, .origins = b.origins});
        fused.spec.bottoms.push_back(node->spec.bottoms[i]);
      }
      for (const PortSpec& param : node->params) params.push_back(param.id);
      inner = node->tops[0].id;
    }
    if (!fused.spec.propagate_down.empty())
      fused.spec.propagate_down.resize(fused.bottoms.size(), 1);
    fused.set_up();
    MINI_CHECK(fused.params.size() == params.size());
    for (size_t k = 0; k < params.size(); ++k) fused.params[k].id = params[k];
    for (size_t i = 0; i < fused.tops.size(); ++i) fused.tops[i].id = chain.back()->tops[i].id;
    return fused;
  }

  const Net& net_;
  std::vector<int> reader_;  // of each value that may vanish into a fused layer
  std::vector<bool> taken_;
};

}  // namespace

// A fused layer runs where the last of its members stood: by then all of its bottoms exist.
std::vector<Node> fuse(const Net& net, const PlanRequest& request) {
  if (!request.fuse) return net.nodes;
  Matcher matcher(net, request);
  std::vector<std::optional<Node>> places(net.nodes.begin(), net.nodes.end());
  for (int head = 0; head < std::ssize(net.nodes); ++head) {
    std::optional<Node> fused = matcher.fuse_from(head);
    if (!fused) continue;
    for (const int member : fused->members) places[member].reset();
    const int last = fused->members.back();
    places[last] = std::move(fused);
  }
  std::vector<Node> nodes;
  for (std::optional<Node>& place : places) {
    if (place) nodes.push_back(std::move(*place));
  }
  return nodes;
}

}  // namespace mini
