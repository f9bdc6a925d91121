#include "core/model/model.h"

#include "core/base/log.h"
#include "core/base/text.h"

namespace mini {

namespace {

void refuse_zeros(const KeyedNet& keyed, const Parameters& parameters) {
  for (const Node& node : keyed.net->nodes) {
    for (const PortSpec& param : node.params) {
      const auto found = parameters.loaded.find(keyed.keys[param.id]);
      if (!param.if_all_zeros || found == parameters.loaded.end() ||
          found->second != Array::zeros(found->second.shape))
        continue;
      Report report = *param.if_all_zeros;
      node.spec.blame(report);
      throw Error(report);
    }
  }
}

}  // namespace

Model::Model(const Options& prototxt, NetRequest net_request,
             const std::vector<std::string>& weights, const Settings& settings)
    : prototxt_(prototxt), settings_(settings) {
  net_request.seed = settings.seed_or_default();
  net_ = Net::build(prototxt, net_request);
  keyed_ = {&net_, parameters_.add(net_)};
  loading_ = load_weights(weights, {keyed_}, parameters_);
  refuse_zeros(keyed_, parameters_);
  request = plan_request(settings, "net", keyed_.keys);
  for (const Report& warning : net_.warnings) log_warning(warning);
}

BatchRunner& Model::start() {
  device_state_ = std::make_unique<DeviceState>(settings_);
  runner_ = std::make_unique<BatchRunner>(*device_state_, net_, request);
  reserve_memory(*device_state_, {runner_.get()});
  parameters_.initialise(*device_state_);
  return *runner_;
}

Arrays Model::evaluate(const Arrays& inputs, const Arrays& gradients) {
  BatchRunner& runner = *runner_;
  runner.inputs().give({batch_of(inputs)});
  for (const auto& [id, operand] : runner.plan().given_diffs)
    runner.write(operand, gradients.at(net_.values[id].name));
  runner.run();
  runner.drain();
  const Net& net = runner.net();
  const Plan& plan = runner.plan();

  Arrays arrays;
  for (const auto& entry : plan.values)
    arrays[net.values[entry.first].name] = runner.value(entry.first);
  if (!request.keep_diffs) return arrays;
  for (const auto& [id, operand] : plan.value_diffs)
    arrays[net.values[id].name + ".diff"] = runner.read(operand, net.values[id].shape);
  for (const auto& [name, node] : weighted_layers(net)) {
    for (size_t k = 0; k < node->params.size(); ++k) {
      const PortSpec& param = node->params[k];
      if (!param.gradient) continue;
      const auto found = plan.param_diffs.find(param.id);
      arrays[cat(name.first, '.', k, ".diff")] = found == plan.param_diffs.end()
                                                     ? Array::zeros(param.shape)
                                                     : runner.read(found->second, param.shape);
    }
  }
  return arrays;
}

}  // namespace mini
