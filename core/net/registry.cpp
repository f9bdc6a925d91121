#include "core/net/registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/layer_spec.h"
#include "core/config/prototxt.h"
#include "core/net/unsupported.h"

namespace mini {
namespace {

struct Registry {
  std::map<std::string, LayerType> layers;
  std::map<std::string, Op> ops;
  std::vector<std::string> taken_twice;
  std::vector<std::string> of_other_release;
  std::string loading;
  std::recursive_mutex mutex;  // held while a plugin loads
};

Registry& registry() {
  static Registry all;
  return all;
}

[[noreturn]] void refuse_release(const std::string& what, const std::string& file = "") {
  throw Error({.code = Code::version_mismatch,
               .message = what + " was built with the headers of another release of minitrain",
               .help = "build it again against this one",
               .where = {file}});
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
  if (make == nullptr) return *this;
  declare_options(block, fields);
  declared_blocks.push_back(block);
  return *this;
}

LayerType& LayerType::each_bottom_alone() {
  splits = true;
  return *this;
}

LayerType& LayerType::traits(const LayerTraits& traits) {
  if (make != nullptr) declare_traits(name, traits);
  return *this;
}

LayerType& LayerType::doc(const std::string& text) {
  description = text;
  return *this;
}

LayerType& LayerType::example(const std::string& options, const std::vector<Shape>& bottoms,
                              int tops) {
  if (make != nullptr) examples.push_back({options, bottoms, tops});
  return *this;
}

// Runs in static initialisers, where an exception would abort: a refusal is reported later.
LayerType& register_layer(int abi, const char* name, LayerType::Factory make,
                          std::optional<GpuCode> gpu_code, bool built_in) {
  static LayerType refused;
  Registry& all = registry();
  if (abi == kAbi && !all.layers.contains(name))
    return all.layers[name] = {name, make, gpu_code, built_in, all.loading};
  (abi == kAbi ? all.taken_twice : all.of_other_release).emplace_back(name);
  return refused;
}

const std::map<std::string, LayerType>& layer_types() { return registry().layers; }

const LayerType& find_layer_type(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  if (const auto found = layer_types().find(name); found != layer_types().end())
    return found->second;
  if (std::ranges::count(registry().of_other_release, name) > 0)
    refuse_release("the layer " + name);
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

std::vector<std::string> option_blocks(const std::string& type) {
  const LayerType& found = find_layer_type(type);
  std::vector<std::string> blocks = found.declared_blocks;
  for (const std::string& field : Options::layer().fields()) {
    std::string plain = field;
    std::erase(plain, '_');
    const auto shows = [&](const LayerType::Example& example) {
      return std::ranges::count(split(example.options, ' '), field) > 0;
    };
    if (plain == lower_case(type) + "param") {
      blocks.insert(blocks.begin(), field);
    } else if (field.ends_with("_param") && std::ranges::any_of(found.examples, shows)) {
      blocks.push_back(field);
    }
  }
  if (type.ends_with("Loss")) blocks.emplace_back("loss_param");
  return blocks;
}

bool register_op(const std::string& name, Op op) { return registry().ops.emplace(name, op).second; }

Op find_op(const std::string& name) {
  MINI_CHECK(registry().ops.contains(name));
  return registry().ops[name];
}

std::vector<std::string> load_plugin(const std::string& path) {
  require_exists(path, "plugin");
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.taken_twice.clear();
  const size_t refused_before = all.of_other_release.size();
  all.loading = path;
  const void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  all.loading.clear();
  const std::string failure = library == nullptr ? dlerror() : "";
  const bool needs_other_symbols = failure.find("undefined symbol: _ZN4mini") != std::string::npos;
  if (needs_other_symbols || all.of_other_release.size() > refused_before)
    refuse_release("the plugin", path);
  if (library == nullptr) {
    throw Error({.code = Code::file_corrupt,
                 .message = "the plugin does not load: " + failure,
                 .help = "build it with mini_add_plugin() against this minitrain",
                 .where = {path}});
  }
  if (!all.taken_twice.empty()) {
    throw Error(
        {.code = Code::layer_invalid,
         .message = cat("the plugin registers ", join(all.taken_twice), ", which exists already"),
         .help = "give the plugin's layer another name; one that is loaded cannot be replaced",
         .where = {path}});
  }
  std::vector<std::string> types;
  for (const auto& [name, type] : all.layers) {
    if (type.plugin == path) types.push_back(name);
  }
  return types;
}

}  // namespace mini
