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
    if (node.source) own.data_layers = {node.number};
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

// Puts the two in step where that can be done, and says what was or is wrong.
std::optional<Report> pair_up(const Node& input, const Node& target) {
  Report report{
      .code = Code::out_of_step,
      .message = cat("layers ", input.spec.name, " and ", target.spec.name, " are out of step"),
      .help =
          "make both sets in one run of mini_data, and read them with one Data layer and its "
          "label_source"};
  target.spec.blame(report);
  if (input.source->size() != target.source->size()) {
    report.because =
        cat("they have ", input.source->size(), " and ", target.source->size(), " records");
    return report;
  }
  std::vector<std::string> mended;
  std::shared_ptr<Source> leader = last_leader(input.source);
  std::shared_ptr<Source> follower = last_leader(target.source);
  if (!leader->is_shuffled()) leader.swap(follower);
  if (leader != follower && leader->is_shuffled()) {
    follower->leader = leader;
    mended.emplace_back("shuffle or rand_skip");
  }
  auto* images = dynamic_cast<ImageSource*>(changeable(input.source).get());
  auto* masks = dynamic_cast<ImageSource*>(changeable(target.source).get());
  if (images != nullptr && masks != nullptr) {
    const std::optional<std::vector<std::string>> options = masks->follow_crops(*images);
    if (!options) {
      report.because = "their random crops differ in size or in options, such as crop_size";
      return report;
    }
    mended.insert(mended.end(), options->begin(), options->end());
  }
  if (mended.empty()) return std::nullopt;
  report.message = cat("as written, layers ", input.spec.name, " and ", target.spec.name,
                       " would be out of step, so here both take the same draws");
  report.because =
      cat("each layer draws for itself under ", join(mended), ", and in Caffe it would");
  return report;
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
        const std::optional<Report> warning = pair_up(a, b);
        if (judges) net.paired.emplace_back(input, target);
        if (judges && warning &&
            std::ranges::count(net.warnings, warning->message, &Report::message) == 0)
          net.warnings.push_back(*warning);
      }
    }
  }
}

}  // namespace mini
