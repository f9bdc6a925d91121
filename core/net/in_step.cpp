#include "core/net/in_step.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/data/image_source.h"

namespace mini {
namespace {

struct Ancestry {
  std::set<int> data_layers;
  bool learnt = false;  // weights lie on the way
};

std::vector<Ancestry> ancestries(const Net& net) {
  std::vector<Ancestry> all(net.values.size());
  for (const Node& node : net.nodes) {
    Ancestry own{.learnt = !node.params.empty()};
    if (node.source) own.data_layers = {node.members[0]};
    for (const PortSpec& bottom : node.bottoms) {
      own.data_layers.insert(all[bottom.id].data_layers.begin(), all[bottom.id].data_layers.end());
      own.learnt |= all[bottom.id].learnt;
    }
    for (const PortSpec& top : node.tops) all[top.id] = own;
  }
  return all;
}

// The net is still being built, and nothing reads its sources yet.
std::shared_ptr<Source> changeable(const std::shared_ptr<const Source>& source) {
  return std::const_pointer_cast<Source>(source);
}

std::shared_ptr<Source> last_leader(std::shared_ptr<const Source> source) {
  while (source->leader) source = source->leader;
  return changeable(source);
}

// Gives what stays out of step, or "".
std::string pair_up(const Node& input, const Node& target) {
  if (input.source->size() != target.source->size())
    return cat("they have ", input.source->size(), " and ", target.source->size(), " records");
  std::shared_ptr<Source> leader = last_leader(input.source);
  std::shared_ptr<Source> follower = last_leader(target.source);
  if (!leader->is_shuffled()) leader.swap(follower);
  if (leader != follower && leader->is_shuffled()) follower->leader = leader;

  auto* images = dynamic_cast<ImageSource*>(changeable(input.source).get());
  auto* masks = dynamic_cast<ImageSource*>(changeable(target.source).get());
  const bool together = images == nullptr || masks == nullptr || masks->follow_crops(*images);
  return together ? "" : "their random crops differ in size or in options";
}

}  // namespace

void keep_in_step(Net& net) {
  if (std::ranges::count_if(net.nodes, [](const Node& node) { return node.source != nullptr; }) < 2)
    return;
  const std::vector<Ancestry> all = ancestries(net);
  std::set<std::tuple<int, int, bool>> done;
  for (const Node& node : net.nodes) {
    std::set<int> inputs;
    std::set<int> targets;
    bool judges = node.is_loss;
    for (const PortSpec& bottom : node.bottoms) {
      const Ancestry& from = all[bottom.id];
      const bool is_input =
          from.learnt || (&bottom == &node.bottoms[0] && !all[node.bottoms.back().id].learnt);
      (is_input ? inputs : targets).insert(from.data_layers.begin(), from.data_layers.end());
      judges |= std::ranges::count(bottom.contracts, Contract::Kind::labels, &Contract::kind) > 0;
    }
    // A loss may also be written out, as a difference and a sum with a loss_weight.
    const bool meets = judges || std::ranges::any_of(node.bottoms, [&](const PortSpec& bottom) {
                         return all[bottom.id].learnt;
                       });
    for (const int target : meets ? targets : std::set<int>()) {
      for (const int input : inputs) {
        const Node& a = net.nodes[input];
        const Node& b = net.nodes[target];
        // An input that brings its own labels, or a second dataset beside such a one, is no pair.
        const bool alone = inputs.contains(target) && (a.source->size() != b.source->size() ||
                                                       a.source->name() == b.source->name());
        if (targets.contains(input) || alone || !done.emplace(input, target, judges).second)
          continue;
        if (const std::string reason = pair_up(a, b); !reason.empty() && judges) {
          net.warnings.push_back(
              {Code::out_of_step,
               cat(b.spec.options.where().str(), ": layers ", a.spec.name, " and ", b.spec.name,
                   " meet in ", node.spec.name, " and are out of step, since ", reason)});
        }
      }
    }
  }
}

}  // namespace mini
