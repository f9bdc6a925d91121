#include "core/net/registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/net/unsupported.h"

namespace mini {
namespace {

struct Registry {
  std::map<std::string, LayerType> layers;
  std::map<std::string, Op> ops;
  std::vector<Fusion> fusions;
  std::vector<std::string> taken_twice;
  std::string loading;
};

Registry& registry() {
  static Registry all;
  return all;
}

std::optional<Report> check_layer_type(const std::string& name) {
  try {
    find_layer_type(name);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

[[maybe_unused]] const bool kParserCanAsk = (set_layer_type_check(check_layer_type), true);

}  // namespace

void Layer::forward(Run& /*r*/) const {
  throw Error(
      {.code = Code::layer_invalid, .message = "the layer has no forward()", .help = "write one"});
}

void Layer::backward(Run& /*r*/) const {
  throw Error({.code = Code::layer_invalid,
               .message = "a gradient must pass through this layer, which has no backward()",
               .help = "write one, or declare its bottoms no_gradient() in setup()"});
}

LayerType& LayerType::options(const std::string& block, const std::vector<Field>& fields) {
  declare_options(block, fields);
  return *this;
}

// Runs in static initialisers, where an exception would abort: load_plugin() reports a clash.
LayerType& register_layer(const std::string& name, LayerType::Factory make,
                          std::optional<GpuCode> gpu_code) {
  static LayerType refused;
  const auto [place, fresh] = registry().layers.try_emplace(
      name,
      LayerType{.name = name, .make = make, .gpu_code = gpu_code, .plugin = registry().loading});
  if (!fresh) registry().taken_twice.push_back(name);
  return fresh ? place->second : refused;
}

const std::map<std::string, LayerType>& layer_types() { return registry().layers; }

const LayerType& find_layer_type(const std::string& name) {
  if (const auto found = layer_types().find(name); found != layer_types().end())
    return found->second;
  refuse_if_unsupported(name);
  std::vector<std::string> known;
  for (const auto& entry : layer_types()) known.push_back(entry.first);
  const std::string other = advice_for_foreign_type(name);
  throw Error(
      {.code = Code::unknown_layer,
       .message =
           name.empty() ? "the layer has no type" : cat("there is no layer type \"", name, '"'),
       .help = other.empty()
                   ? suggest(name, known,
                             "docs/layers.md lists the types; load a custom one with --plugin")
                   : other});
}

bool register_op(const std::string& name, Op op) { return registry().ops.emplace(name, op).second; }

Op find_op(const std::string& name) {
  MINI_CHECK(registry().ops.contains(name));
  return registry().ops[name];
}

bool register_fusion(Fusion fusion) {
  std::vector<Fusion>& all = registry().fusions;
  const auto shorter = [&](const Fusion& other) {
    return other.types.size() < fusion.types.size();
  };
  const auto place = std::find_if(all.begin(), all.end(), shorter);
  all.insert(place, std::move(fusion));
  return true;
}

const std::vector<Fusion>& fusions() { return registry().fusions; }

void load_plugin(const std::string& path) {
  require_exists(path, "plugin");
  Registry& all = registry();
  all.taken_twice.clear();
  all.loading = path;
  const void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  all.loading.clear();
  if (library == nullptr) {
    throw Error({.code = Code::file_corrupt,
                 .message = cat("the plugin does not load: ", dlerror()),
                 .help = "build it with mini_add_plugin() against this minitrain",
                 .where = {path}});
  }
  if (!all.taken_twice.empty()) {
    throw Error(
        {.code = Code::layer_invalid,
         .message = cat("the plugin registers ", join(all.taken_twice), ", which exists already"),
         .help = "give the plugin's layer another name",
         .where = {path}});
  }
}

}  // namespace mini
