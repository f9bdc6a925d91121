#include "core/model/starts.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace mini {
namespace {

// Each input channel is enlarged into the output channel of its own number.
Array bilinear_weights(const Shape& shape, int64_t groups) {
  const Filler tent{.kind = Filler::Kind::bilinear, .span = shape[3]};
  const int64_t area = shape.count(2);
  Array weights = Array::zeros(shape);
  for (int64_t c = 0; c < shape[0]; ++c) {
    for (int64_t i = 0; i < area; ++i)
      weights.values[(c * shape[1] + c % (shape[0] / groups)) * area + i] = tent({}, i);
  }
  return weights;
}

class Starter {
 public:
  // With `chosen`, it looks at zeros that the prototxt asks for, and changes none.
  Starter(const KeyedNet& keyed, Parameters& parameters, bool chosen)
      : chosen_(chosen),
        net_(*keyed.net),
        keys_(keyed.keys),
        parameters_(parameters),
        zero_(net_.values.size()),
        learns_(net_.values.size()) {}

  std::vector<Report> run() {
    for (const Node& node : net_.nodes) {
      const auto zeros = std::ranges::count_if(
          node.bottoms, [&](const PortSpec& bottom) { return zero_[bottom.id]; });
      const bool passed_on = node.adds_bottoms ? zeros == std::ssize(node.bottoms) : zeros > 0;
      for (const PortSpec& top : node.tops)
        zero_[top.id] = is_at_zero(node) ? has_zero_bias(node) : passed_on;
    }
    for (auto node = net_.nodes.rbegin(); node != net_.nodes.rend(); ++node) go_back_through(*node);

    std::vector<Report> warnings;
    for (auto& [filler, nodes] : started_) {
      std::vector<std::string> layers;
      for (auto node = nodes.rbegin(); node != nodes.rend(); ++node)
        layers.push_back((*node)->spec.name);
      Report& warning = warnings.emplace_back(Report{
          .code = Code::zero_weights,
          .message =
              chosen_
                  ? "these weights start at zero, and no gradient can move them: " +
                        abridged(layers)
                  : cat("with no weight_filler, and no way to learn from zeros, these start as ",
                        filler, ": ", abridged(layers)),
          .help = cat("set weight_filler { type: \"", filler,
                      "\" }, or load the weights with --weights"),
          .because = net_.params[nodes.back()->params[0].id].learns()
                         ? "zeros stop the gradient on its way back to the layer"
                     : nodes.back()->spec.frozen ? "--freeze names the layer"
                                                 : "the layer has lr_mult: 0"});
      nodes.back()->spec.blame(warning);
    }
    return warnings;
  }

 private:
  bool is_unset(const PortSpec& port) const {
    const Filler& filler = net_.params[port.id].filler;
    const bool zeros = filler.kind == Filler::Kind::constant && filler.base == 0 && !filler.unset;
    return (chosen_ ? zeros : filler.unset) && port.shape.rank() > 1 &&
           !parameters_.loaded.contains(keys_[port.id]) && !given_.contains(port.id);
  }
  bool is_at_zero(const Node& node) const {
    return !node.params.empty() && is_unset(node.params[0]);
  }

  bool has_zero_bias(const Node& node) const {
    const Filler& last = net_.params[node.params.back().id].filler;
    return last.kind == Filler::Kind::constant && last.base == 0;
  }

  // Whether a gradient that is not zero reaches the value in the first iteration. A layer that gets
  // none might learn later, and a proper start does it no harm.
  bool learns(int value) const { return learns_[value] || net_.values[value].loss_weight != 0; }

  void go_back_through(const Node& node) {
    const bool reached =
        std::ranges::any_of(node.tops, [&](const PortSpec& top) { return learns(top.id); });
    if (is_at_zero(node) &&
        (!reached || node.flat_at_zero || !net_.params[node.params[0].id].learns()))
      start(node);
    const auto zeros = std::ranges::count_if(
        node.bottoms, [&](const PortSpec& bottom) { return zero_[bottom.id] && bottom.gradient; });
    const bool flat = node.flat_at_zero || (zeros > 1 && !node.adds_bottoms);  // as a product is
    // Zeros that were chosen for a layer whose input is not zero soon give way.
    const bool blocks =
        is_at_zero(node) && !(chosen_ && zeros == 0 && net_.params[node.params[0].id].learns());
    for (const PortSpec& bottom : node.bottoms) {
      const bool stopped = flat && zero_[bottom.id];
      if (stopped) rectified_.insert(bottom.id);
      if (reached && bottom.gradient && !stopped && !blocks) learns_[bottom.id] = true;
    }
  }

  void start(const Node& node) {
    const Shape& first = node.params[0].shape;
    const bool enlarges = node.upsampling_groups > 0 && first.rank() == 4 && first[2] == first[3] &&
                          first[0] == first[1] * node.upsampling_groups &&
                          !net_.params[node.params[0].id].learns();
    const bool rectified = rectified_.contains(node.tops[0].id);
    for (const PortSpec& port : node.params) {
      if (chosen_ || !is_unset(port)) continue;
      const auto fan_in = static_cast<float>(port.shape.count(1));
      const float bound = std::sqrt(3 / fan_in);
      if (enlarges)
        parameters_.loaded[keys_[port.id]] = bilinear_weights(first, node.upsampling_groups);
      parameters_.set_filler(keys_[port.id],
                             rectified ? Filler{Filler::Kind::gaussian, 0, std::sqrt(2 / fan_in)}
                                       : Filler{Filler::Kind::uniform, -bound, 2 * bound});
      given_.insert(port.id);
    }
    started_[enlarges ? "bilinear" : rectified ? "msra" : "xavier"].push_back(&node);
  }

  bool chosen_;
  const Net& net_;
  const std::vector<std::string>& keys_;
  Parameters& parameters_;
  std::vector<bool> zero_;  // by value: it may be all zeros, if nothing is started
  std::vector<bool> learns_;
  std::set<int> rectified_;
  std::set<int> given_;  // parameters
  std::map<std::string, std::vector<const Node*>> started_;
};

}  // namespace

std::vector<Report> give_starts(const KeyedNet& keyed, Parameters& parameters) {
  std::vector<Report> warnings = Starter(keyed, parameters, false).run();
  for (const Report& warning : Starter(keyed, parameters, true).run()) warnings.push_back(warning);
  return warnings;
}

}  // namespace mini
