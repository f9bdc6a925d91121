#include "core/api/live_net.h"

#include <algorithm>

#include "core/api/drawing.h"

namespace mini {

void refuse_call(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

LiveNet::LiveNet(const Settings& settings) : parts_(std::make_unique<Parts>()) {
  parts_->log = redirect_log(settings.log);
  parts_->warnings->choose(settings.allow, settings.deny);
  parts_->warnings->listen();
  for (const std::string& plugin : settings.plugins) load_plugin(plugin);
}

LiveNet::LiveNet(LiveNet&&) noexcept = default;
LiveNet& LiveNet::operator=(LiveNet&&) noexcept = default;
LiveNet::~LiveNet() = default;

std::vector<std::string> LiveNet::parameters() const { return parts_->arrays->parameters(); }

std::vector<Report> LiveNet::warnings() const { return parts_->warnings->given(); }

Array LiveNet::read(const std::string& name) const {
  const auto on_device = parts_->enter();
  return parts_->arrays->read(name);
}

void LiveNet::write(const std::string& parameter, const Array& array) {
  const auto on_device = parts_->enter();
  parts_->arrays->write(parameter, array);
  if (parts_->solver) parts_->solver->distrust_weights();
}

void LiveNet::write_from(const std::string& parameter, const ArrayView& view) {
  const auto on_device = parts_->enter();
  DeviceState& device_state = parts_->device_state();
  require_usable(device_state.device(), view, parameter);
  device_state.device().wait_for_sends();
  write(parameter, to_array(device_state, view));
}

ArrayView LiveNet::view(const std::string& parameter) {
  const auto on_device = parts_->enter();
  parts_->lent = true;
  return parts_->arrays->view(parameter);
}

NamedShapes inputs_of(const Net& net) {
  NamedShapes all;
  for (const int id : net.inputs()) all.emplace_back(net.values[id].name, net.values[id].shape);
  return all;
}

NamedShapes LiveNet::inputs() const { return inputs_of(parts_->net()); }

NamedShapes LiveNet::blobs() const {
  NamedShapes all;
  std::set<std::string> seen;
  for (const Value& value : parts_->net().values) {
    if (parts_->net().blobs.contains(value.name) && seen.insert(value.name).second)
      all.emplace_back(value.name, value.shape);
  }
  return all;
}

std::string LiveNet::drawing() const { return drawing_of(parts_->net()); }
std::optional<int> LiveNet::gpu() const { return parts_->device_state().device().gpu(); }
void* LiveNet::stream() const { return parts_->device_state().device().sending_stream(); }

std::string draw(const Options& net, Phase phase, const Settings& settings) {
  for (const std::string& plugin : settings.plugins) load_plugin(plugin);
  return drawing_of(Net::build(net, {{phase, settings.level, settings.stages}}));
}

}  // namespace mini
