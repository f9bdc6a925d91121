#include <algorithm>

#include "core/api/live_net.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"

namespace mini {

Network::Network(const std::string& prototxt, const std::vector<std::string>& weights,
                 const Settings& settings)
    : LiveNet(settings) {
  start(read_prototxt(Prototxt::net, prototxt), weights, settings);
}

Network::Network(const Options& net, const std::vector<std::string>& weights,
                 const Settings& settings)
    : LiveNet(settings) {
  start(net, weights, settings);
}

void Network::start(const Options& net, const std::vector<std::string>& weights,
                    const Settings& settings) {
  Model& model = parts_->model.emplace(
      net, NetRequest{{Phase::test, settings.level, settings.stages}}, weights, settings);
  if (!weights.empty())
    model.loading().require_complete("give the weights that were trained with this net");
  parts_->recipe = read_recipe(weights);
  for (const std::string& file : weights) {
    if (std::string text = WeightsNotes::read(file).recipe; !text.empty())
      parts_->recipe_text = std::move(text);
  }
  request_kept(model.net(), settings.keep, model.request);
  model.start();
  parts_->arrays.emplace(model.keyed(), model.device_state(), false);
  throw_denied_warnings();
}

Arrays Network::forward(const Arrays& inputs) {
  Arrays outputs;
  for (const auto& [name, view] : forward_from(batch_of(inputs)))
    outputs[name] = to_array(parts_->device_state(), view);
  return outputs;
}

ArrayViews Network::forward_from(const InputBatch& inputs) {
  const auto on_device = parts_->enter();
  DeviceState& device_state = parts_->device_state();
  BatchRunner& runner = parts_->model->runner();
  const int64_t batch = runner.batch();
  const std::shared_ptr<void> let_go(nullptr, [&](void*) { runner.inputs().draw({}); });
  runner.inputs().give({inputs});
  try {
    runner.run();
    runner.drain();
    throw_denied_warnings();
  } catch (const Error& error) {
    if (!is_fatal(error)) runner.seek(batch + 1);
    throw;
  }
  parts_->arrays->collect(runner);

  const bool stays = !gpu() || std::ranges::any_of(inputs.arrays, [](const auto& input) {
    return input.second.gpu.has_value();
  });
  ArrayViews outputs;
  for (const auto& [id, operand] : runner.plan().values) {
    const Value& value = runner.net().values[id];
    ArrayView stored = ArrayView::of(runner.executor().address(operand.buffer), operand.format);
    stored.gpu = gpu();
    outputs[value.name] = stays ? packed(device_state, stored) : ArrayView::of(runner.value(id));
    outputs[value.name].shape = value.shape;
  }
  device_state.device().wait();
  return outputs;
}

void Network::save(const std::string& path) const {
  const auto on_device = parts_->enter();
  const KeyedNet& keyed = parts_->model->keyed();
  write_file(path, weights_file_bytes(path, keyed, parts_->device_state(), {parts_->recipe_text}));
}

Array Network::prepare(const std::string& image, const std::string& input) const {
  const Net& net = parts_->model->net();
  if (input.empty() && net.inputs().size() != 1)
    refuse_call(cat("the net has ", counted(std::ssize(net.inputs()), "input")),
                "give it an Input layer, and name the top that takes images");
  const Value& value = net.values[input.empty() ? net.inputs()[0] : net.value_named(input)];
  const ImageRecipe* recipe = parts_->recipe->input_for(value.name);
  if (recipe == nullptr || !recipe->pixels || value.shape.rank() != 4 ||
      value.shape[1] != recipe->usual[0]) {
    refuse_call(cat("the weights do not say how an image is prepared for ", value.name),
                "prepare it as in training, and give the array to forward()");
  }
  return recipe->fitted_to(value.shape.slice(1)).prepare(image);
}

const std::vector<std::string>& Network::classes() const { return parts_->recipe->classes; }

}  // namespace mini
