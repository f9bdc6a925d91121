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
  Starter(const KeyedNet& keyed, Parameters& parameters)
      : net_(*keyed.net),
        keys_(keyed.keys),
        parameters_(parameters),
        zero_(net_.values.size()),
        learns_(net_.values.size()) {}

  std::vector<std::string> run() {
    for (const Node& node : net_.nodes) {
      const auto zeros = std::ranges::count_if(
          node.bottoms, [&](const PortSpec& bottom) { return zero_[bottom.id]; });
      const bool passed_on = node.adds_bottoms ? zeros == std::ssize(node.bottoms) : zeros > 0;
      for (const PortSpec& top : node.tops)
        zero_[top.id] = is_at_zero(node) ? has_zero_bias(node) : passed_on;
    }
    for (auto node = net_.nodes.rbegin(); node != net_.nodes.rend(); ++node) go_back_through(*node);

    std::vector<std::string> lines;
    for (auto& [filler, layers] : started_) {
      std::reverse(layers.begin(), layers.end());
      lines.push_back(cat("With no weight_filler, and no way to learn from zeros, these start as ",
                          filler, ": ", abridged(layers)));
    }
    return lines;
  }

 private:
  bool is_unset(const PortSpec& port) const {
    return net_.params[port.id].filler.unset && port.shape.rank() > 1 &&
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
    for (const PortSpec& bottom : node.bottoms) {
      const bool stopped = flat && zero_[bottom.id];
      if (stopped) rectified_.insert(bottom.id);
      if (reached && bottom.gradient && !stopped && !is_at_zero(node)) learns_[bottom.id] = true;
    }
  }

  void start(const Node& node) {
    const Shape& first = node.params[0].shape;
    const bool enlarges = node.upsampling_groups > 0 && first.rank() == 4 && first[2] == first[3] &&
                          first[0] == first[1] * node.upsampling_groups &&
                          !net_.params[node.params[0].id].learns();
    const bool rectified = rectified_.contains(node.tops[0].id);
    for (const PortSpec& port : node.params) {
      if (!is_unset(port)) continue;
      const auto fan_in = static_cast<float>(port.shape.count(1));
      const float bound = std::sqrt(3 / fan_in);
      if (enlarges)
        parameters_.loaded[keys_[port.id]] = bilinear_weights(first, node.upsampling_groups);
      parameters_.set_filler(keys_[port.id],
                             rectified ? Filler{Filler::Kind::gaussian, 0, std::sqrt(2 / fan_in)}
                                       : Filler{Filler::Kind::uniform, -bound, 2 * bound});
      given_.insert(port.id);
    }
    started_[enlarges ? "bilinear" : rectified ? "msra" : "xavier"].push_back(node.spec.name);
  }

  const Net& net_;
  const std::vector<std::string>& keys_;
  Parameters& parameters_;
  std::vector<bool> zero_;  // by value: it may be all zeros, if nothing is started
  std::vector<bool> learns_;
  std::set<int> rectified_;
  std::set<int> given_;  // parameters
  std::map<std::string, std::vector<std::string>> started_;
};

}  // namespace

std::vector<std::string> give_starts(const KeyedNet& keyed, Parameters& parameters) {
  return Starter(keyed, parameters).run();
}

}  // namespace mini
