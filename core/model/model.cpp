#include "core/model/model.h"

#include "core/base/log.h"
#include "core/base/text.h"

namespace mini {

namespace {

// For answers BatchNorm takes its stored statistics, even where the net asks for each batch's.
void require_statistics(const KeyedNet& keyed, const Parameters& parameters) {
  for (const Node& node : keyed.net->nodes) {
    if (node.spec.type != "BatchNorm" || node.spec.phase == Phase::train) continue;
    const Options o = node.spec.options.child("batch_norm_param");
    const auto variance = parameters.loaded.find(keyed.keys[node.params[1].id]);
    if (!o.has("use_global_stats") || o.flag("use_global_stats") ||
        variance == parameters.loaded.end() ||
        variance->second != Array::zeros(variance->second.shape))
      continue;
    Report report{
        .code = Code::weights_mismatch,
        .message = "the weights hold no statistics, so each answer would depend on its batch",
        .help = "train on for a few iterations to gather some, or give the layer phase: TRAIN"};
    node.spec.blame(report);
    throw Error(report);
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
  if (net_request.trained) require_statistics(keyed_, parameters_);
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
  require_inputs(net_, inputs);
  runner.inputs().give({inputs});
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
