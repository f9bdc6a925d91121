#include "core/train/averages.h"

#include "core/base/text.h"

namespace mini {
namespace {

// By parameter. A layer's name stays when other layers come and go.
std::vector<std::string> stored_names(const Net& net) {
  std::vector<std::string> names(net.params.size());
  for (const auto& [layer, node] : weighted_layers(net)) {
    for (size_t k = 0; k < node->params.size(); ++k) {
      std::string& name = names[node->params[k].id];
      if (name.empty()) name = cat("trained/", layer.first, '/', layer.second, '/', k);
    }
  }
  return names;
}

}  // namespace

void start_averages(const TrainingSetup& setup, DeviceState& device_state) {
  const auto& [net, keys] = setup.keyed[0];
  const std::vector<std::string> averages = setup.averaged(0).keys;
  const std::vector<std::string> names = stored_names(*net);
  for (size_t id = 0; id < keys.size(); ++id) {
    const Format& format = net->params[id].format;
    if (averages[id] != keys[id])
      device_state.write(averages[id], format, device_state.read(keys[id], format));
    const auto trained = setup.progress.carried.find(names[id]);
    if (trained != setup.progress.carried.end() &&
        trained->second.shape.count() == format.shape.count())
      device_state.write(keys[id], format, {format.shape, trained->second.values});
  }
}

void remember_trained_weights(const TrainingSetup& setup, DeviceState& device_state,
                              Progress& progress) {
  const auto& [net, keys] = setup.keyed[0];
  const std::vector<std::string> averages = setup.averaged(0).keys;
  const std::vector<std::string> names = stored_names(*net);
  for (size_t id = 0; id < keys.size(); ++id) {
    if (averages[id] != keys[id])
      progress.carried[names[id]] = device_state.read(keys[id], net->params[id].format);
  }
}

}  // namespace mini
