#include "core/api/seeded_net.h"

#include "core/base/text.h"
#include "core/config/prototxt.h"

namespace mini {
namespace {

constexpr float kReach = 2;  // values lie within this of 0, or of the one limit that they have

// The domain that a value's readers demand, or all numbers.
Domain domain_of(const Net& net, int value) {
  Domain domain;
  for (const Node& node : net.nodes) {
    for (const PortSpec& bottom : node.bottoms) {
      for (const Contract& contract : bottom.contracts) {
        if (bottom.id == value && contract.kind != Contract::Kind::finite) domain = contract.domain;
      }
    }
  }
  return domain;
}

Array draw(const std::string& name, const Shape& shape, const Domain& domain = {}) {
  const bool floored = is_finite(domain.low);
  const bool capped = is_finite(domain.high);
  const float low = floored ? domain.low : capped ? domain.high - kReach : -kReach / 2;
  const float high = capped ? domain.high : low + kReach;
  const Random random = Random{}.fork(name);
  Array array = Array::zeros(shape);
  for (int64_t i = 0; i < shape.count(); ++i) {
    // Finite differences need room at the limits.
    const float share = floored || capped ? 0.1F + 0.8F * random.uniform(i) : random.uniform(i);
    array.values[i] = domain.whole ? static_cast<float>(random.below(i, static_cast<int64_t>(high)))
                                   : low + share * (high - low);
    if (domain.row > 0 && i % domain.row == domain.row / 2) array.values[i] = 1;
    if (domain.ignores && i % 5 == 3) array.values[i] = domain.ignored;
  }
  return array;
}

}  // namespace

std::string net_around(const std::string& layer, const std::vector<Shape>& bottoms, int tops) {
  std::string inputs;
  std::string ports;
  for (size_t i = 0; i < bottoms.size(); ++i) {
    inputs += cat("layer { name: 'x", i, "' type: 'Input' top: 'x", i,
                  "' input_param { shape { dim: ", bottoms[i], " } } } ");
    ports += cat(" bottom: 'x", i, '\'');
  }
  for (int i = 0; i < tops; ++i) ports += cat(" top: 'y", i, '\'');
  return cat(inputs, "layer { name: 'it'", ports, ' ', layer, "\n}\n");
}

Arrays seeded_inputs(const Net& net) {
  Arrays inputs;
  for (const int id : net.inputs()) {
    const Value& value = net.values[id];
    inputs[value.name] = draw(value.name, value.shape, domain_of(net, id));
  }
  return inputs;
}

SeededNet::SeededNet(const std::string& prototxt, const Settings& settings)
    : model(parse_prototxt(Prototxt::net, prototxt + "\nforce_backward: true", "net.prototxt"),
            {{Phase::train}}, {}, settings) {
  const Net& net = model.net();
  model.request.backward = model.request.keep_diffs = true;
  inputs = seeded_inputs(net);
  for (const Node& node : net.nodes) {
    for (const PortSpec& top : node.tops) {
      const Value& value = net.values[top.id];
      if (value.readers > 0 || !top.gradient) continue;
      model.request.given_diffs.push_back(top.id);
      gradients[value.name] = draw(value.name + ".diff", value.shape);
    }
  }
  for (int id = 0; id < std::ssize(net.params); ++id) {
    const Param& param = net.params[id];
    const std::string name = cat(net.nodes[param.node].spec.name, '.', param.index);
    param_ids_[name] = id;
    weights[name] = draw(name, param.format.shape,
                         param.has_gradient ? Domain{} : Domain{0.5, 2});  // a variance, perhaps
  }
  model.start();
}

void SeededNet::load() {
  for (const auto& [name, id] : param_ids_)
    model.device_state().write(model.keyed().keys[id], model.net().params[id].format,
                               weights.at(name));
  model.runner().seek(0);
  model.runner().inputs().give({batch_of(inputs)});
}

Arrays SeededNet::run() {
  load();
  return model.evaluate(inputs, gradients);
}

double SeededNet::objective(const Arrays& results) const {
  double sum = 0;
  for (const auto& [name, gradient] : gradients) {
    const double weight = model.net().values[model.net().value_named(name)].loss_weight;
    for (size_t i = 0; i < gradient.values.size(); ++i)
      sum += (gradient.values[i] + weight) * results.at(name).values[i];
  }
  return sum;
}

double relative_difference(const Array& a, const Array& b) {
  if (a.shape != b.shape) return INFINITY;
  double gap = 0;
  double size_a = 0;
  double size_b = 0;
  for (size_t i = 0; i < a.values.size(); ++i) {
    const double x = a.values[i];
    const double y = b.values[i];
    gap += (x - y) * (x - y);
    size_a += x * x;
    size_b += y * y;
  }
  const double least =
      1e-4 * static_cast<double>(a.values.size());  // what should be 0 is only rounding noise
  return std::isnan(gap) ? INFINITY : std::sqrt(gap / std::max({size_a, size_b, least}));
}

}  // namespace mini
