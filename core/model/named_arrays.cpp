#include "core/model/named_arrays.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {
namespace {

std::string name_of(const Node& node, size_t k) {
  return cat(node.spec.name, '.', node.params[k].name.empty() ? cat(k) : node.params[k].name);
}

std::vector<std::string> parameter_names(const Net& net) {
  std::vector<std::string> names;
  for (const auto& [layer, node] : weighted_layers(net)) {
    for (size_t k = 0; k < node->params.size(); ++k) names.push_back(name_of(*node, k));
  }
  return names;
}

struct Found {
  const PortSpec* param = nullptr;
  int value = -1;
  bool diff = false;
};

const PortSpec* find_param(const Net& net, const std::string& name) {
  const PortSpec* found = nullptr;
  for (const auto& [layer, node] : weighted_layers(net)) {
    for (size_t k = 0; k < node->params.size(); ++k) {
      if (name != name_of(*node, k) && name != cat(layer.first, '.', k)) continue;
      if (found != nullptr && found->id != node->params[k].id) {
        throw Error({.code = Code::config_invalid,
                     .message = cat("several layers are named ", layer.first),
                     .help = "give each a name of its own"});
      }
      found = &node->params[k];
    }
  }
  return found;
}

Found find(const Net& net, const std::string& name) {
  constexpr std::string_view kDiff = ".diff";
  const bool diff = name.ends_with(kDiff) && !net.blobs.contains(name);
  const std::string stem = name.substr(0, name.size() - (diff ? kDiff.size() : 0));
  if (const PortSpec* param = find_param(net, stem)) return {param, -1, diff};
  if (net.blobs.contains(stem)) return {nullptr, net.blobs.at(stem), diff};
  std::vector<std::string> known = parameter_names(net);
  for (const auto& [blob, id] : net.blobs) known.push_back(blob);
  throw Error({.code = Code::unknown_blob,
               .message = cat("there is no blob or parameter \"", stem, '"'),
               .help = suggest(stem, known, "the net has " + abridged(known)),
               .blob = stem});
}

[[noreturn]] void refuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

const PortSpec& parameter_named(const Net& net, const std::string& name) {
  const auto [param, value, diff] = find(net, name);
  if (param == nullptr || diff)
    refuse(name + " is not a parameter", "give blobs as inputs, and leave gradients to the net");
  return *param;
}

// A pattern that matches nothing stays, for find() to refuse.
std::vector<std::string> expanded(const Net& net, const std::vector<std::string>& patterns,
                                  bool backward) {
  std::vector<std::string> all;
  for (const auto& [blob, id] : net.blobs) {
    all.push_back(blob);
    if (backward) all.push_back(blob + ".diff");
  }
  for (const auto& [layer, node] : weighted_layers(net)) {
    for (size_t k = 0; k < node->params.size(); ++k) {
      if (backward && net.params[node->params[k].id].learns())
        all.push_back(name_of(*node, k) + ".diff");
    }
  }
  std::vector<std::string> names;
  for (const std::string& pattern : patterns) {
    const size_t before = names.size();
    std::ranges::copy_if(all, std::back_inserter(names),
                         [&](const std::string& name) { return matches_pattern(name, pattern); });
    if (names.size() == before) names.push_back(pattern);
  }
  return names;
}

}  // namespace

NamedArrays::NamedArrays(KeyedNet keyed, DeviceState& device_state, bool backward)
    : keyed_(std::move(keyed)),
      device_state_(device_state),
      keep_(expanded(*keyed_.net, device_state.settings().keep, backward)) {}

void request_kept(const Net& net, const std::vector<std::string>& names, PlanRequest& request) {
  for (const std::string& name : expanded(net, names, request.backward)) {
    const Found found = find(net, name);
    if (found.diff && !request.backward)
      refuse(cat(name, " is a gradient, and this net runs forward alone"), "use a Trainer");
    if (found.param == nullptr) {
      request.kept_values.push_back(found.value);
      if (found.diff) request.kept_diffs.push_back(found.value);
    } else if (found.diff) {
      if (!net.params[found.param->id].learns())
        refuse(cat(name, " is the gradient of a parameter that does not learn"),
               "leave it out of the setting `keep`");
      request.keep_diffs = true;
    }
  }
}

void NamedArrays::collect(BatchRunner& runner) {
  const Plan& plan = runner.plan();
  for (const std::string& name : keep_) {
    const auto [param, value, diff] = find(runner.net(), name);
    if (param == nullptr) {
      kept_[name] = runner.read((diff ? plan.value_diffs : plan.values).at(value),
                                runner.net().values[value].shape);
    } else if (diff) {
      kept_[name] = runner.read(plan.param_diffs.at(param->id), param->shape);
    }
  }
}

std::vector<std::string> NamedArrays::parameters() const { return parameter_names(*keyed_.net); }

Array NamedArrays::read(const std::string& name) const {
  if (kept_.contains(name)) return kept_.at(name);
  const auto [param, value, diff] = find(*keyed_.net, name);
  if (param != nullptr && !diff)
    return {
        param->shape,
        device_state_.read(keyed_.keys[param->id], keyed_.net->params[param->id].format).values};
  for (const auto& [kept, array] : kept_) {  // under its other name
    if (param != nullptr && find(*keyed_.net, kept).param == param) return array;
  }
  if (std::ranges::count(keep_, name) > 0)
    refuse(name + " has not been computed yet", "run a batch first");
  refuse(name + " was not kept, so its memory has been used again",
         "name it in the setting `keep`, where * stands for any text");
}

ArrayView NamedArrays::view(const std::string& parameter) const {
  const PortSpec& param = parameter_named(*keyed_.net, parameter);
  const std::string& key = keyed_.keys[param.id];
  const Format& format = keyed_.net->params[param.id].format;
  ArrayView view = ArrayView::of(device_state_.lasting(key, format.bytes()), format);
  view.gpu = device_state_.device().gpu();
  view.owner = device_state_.hold(key);
  return view;
}

void NamedArrays::write(const std::string& parameter, const Array& array) {
  const PortSpec* param = &parameter_named(*keyed_.net, parameter);
  if (array.shape != param->shape || std::ssize(array.values) != array.shape.count()) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat(parameter, " has the shape ", param->shape, ", and the array has ",
                                array.shape, " and ", counted(std::ssize(array.values), "value")),
                 .help = "give an array of the parameter's shape",
                 .expected_shape = param->shape.dims(),
                 .actual_shape = array.shape.dims()});
  }
  const auto bad = std::ranges::find_if_not(array.values, [](float x) { return is_finite(x); });
  if (bad != array.values.end()) {
    throw Error({.code = Code::non_finite,
                 .message = cat("the array for ", parameter, " holds ", *bad),
                 .help = "give finite values",
                 .blob = parameter,
                 .index = Format{array.shape}.index_at(bad - array.values.begin())});
  }
  const Format& format = keyed_.net->params[param->id].format;
  device_state_.write(keyed_.keys[param->id], format, {format.shape, array.values});
}

}  // namespace mini
