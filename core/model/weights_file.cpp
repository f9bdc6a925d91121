#include "core/model/weights_file.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/safetensors.h"
#include "core/model/stored_weights.h"
#include "proto/net.pb.h"
#include "proto/weights.pb.h"

namespace mini {
namespace {

constexpr uint32_t kScoreVersion = 2;

void load_layer(const std::string& path, std::vector<StoredBlob> given, const Node& node,
                const KeyedNet& net, Parameters& parameters) {
  std::vector<Array> arrays;
  for (StoredBlob& blob : given) arrays.push_back(std::move(blob.array));
  node.layer->adapt_weights(arrays);
  for (size_t k = 0; k < given.size(); ++k) {
    StoredBlob& stored = given[k];
    stored.array.shape = arrays.at(k).shape;
    stored.four_axes &= arrays[k].shape.rank() == 4;
    const Shape& shape = node.params[k].shape;
    if (stored.fits(shape)) continue;
    throw Error({.code = Code::weights_mismatch,
                 .message = cat("parameter ", k, " has the shape ", shape, ", and ", path,
                                " holds ", stored.array.shape),
                 .expected_shape = shape.dims(),
                 .actual_shape = stored.array.shape.dims()});
  }
  for (size_t k = 0; k < arrays.size(); ++k)
    parameters.loaded[net.keys[node.params[k].id]] = std::move(arrays[k]);
}

pb::WeightsNotes message_of(const WeightsNotes& given) {
  pb::WeightsNotes notes;
  notes.set_recipe(given.recipe.empty() ? Recipe().json() : given.recipe);
  if (given.exported) notes.set_exported(true);
  if (const std::optional<BestScore>& best = given.best) {
    pb::WeightsNotes::Score& score = *notes.mutable_best();
    score.set_version(kScoreVersion);
    score.set_output(best->output);
    score.set_value(best->value);
    score.set_iteration(best->iteration);
    if (best->run) score.set_run(*best->run);
  }
  return notes;
}

std::string named_weights_bytes(const KeyedNet& keyed, DeviceState& device_state,
                                const WeightsNotes& notes) {
  std::vector<TensorToStore> tensors;
  for (const auto& [name, node] : weighted_layers(*keyed.net)) {
    for (size_t k = 0; k < node->params.size(); ++k) {
      const int id = node->params[k].id;
      tensors.push_back({tensor_name(name, *node, k), node->params[k].shape, [&, id] {
                           return device_state.read(keyed.keys[id], keyed.net->params[id].format);
                         }});
    }
  }
  return safetensors_bytes(tensors, notes.metadata());
}

}  // namespace

Loading load_weights(const std::vector<std::string>& files, const std::vector<KeyedNet>& nets,
                     Parameters& parameters, bool reinit_changed) {
  Loading loading;
  std::vector<Report> problems;
  for (const std::string& path : files) {
    const std::unique_ptr<StoredWeights> file = StoredWeights::open(path);
    if (file->seal == Seal::broken ||
        (file->seal == Seal::absent && !WeightsNotes::read(path).recipe.empty()))
      warn_once(
          {Code::weights_edited,
           path +
               " is not as it was saved: its checksum does not match. Unless you edited it, it is "
               "damaged"});
    const size_t in_file = file->left().size();
    for (const KeyedNet& net : nets) {
      for (const auto& [name, node] : weighted_layers(*net.net)) {
        try {
          std::optional<std::vector<StoredBlob>> blobs = file->take(name, *node);
          if (!blobs) continue;
          load_layer(path, *std::move(blobs), *node, net, parameters);
          loading.loaded.push_back(name.first);
        } catch (Error& error) {
          if (error.code == Code::weights_mismatch) {
            error.help =
                "to train this layer afresh, pass --reinit-changed or give it a new name; to keep "
                "its weights, restore its options and its input's size";
            node->spec.blame(error);
          }
          reinit_changed&& error.code == Code::weights_mismatch
              ? loading.changed.push_back(name.first)
              : problems.push_back(error);
        }
      }
    }
    std::ranges::copy(file->in_order(), std::back_inserter(loading.stored));
    const std::vector<std::string> unused = file->left();
    loading.ignored.insert(loading.ignored.end(), unused.begin(), unused.end());
    const auto has_params = [](const KeyedNet& net) { return !net.keys.empty(); };
    if (unused.size() < in_file || (in_file == 0 && std::ranges::none_of(nets, has_params)))
      continue;
    problems.push_back(
        {.code = Code::weights_mismatch,
         .message = cat("no layer in ", path, " has the name of a layer in the net"),
         .help = "weights are matched by layer name: check that the file belongs to this net",
         .because = in_file == 0 ? "the file holds no weights" : "the file has " + abridged(unused),
         .where = {path}});
  }
  throw_if_any(problems);
  std::set<LayerName> listed;
  for (const KeyedNet& net : nets) {
    const auto is_loaded = [&](const PortSpec& port) {
      return parameters.loaded.contains(net.keys[port.id]);
    };
    for (const auto& [name, node] : weighted_layers(*net.net)) {
      if (!std::all_of(node->params.begin(), node->params.end(), is_loaded) &&
          listed.insert(name).second)
        loading.unfilled.push_back(node);
    }
  }
  return loading;
}

std::vector<std::string> Loading::describe() const {
  std::vector<std::string> lines = {
      cat("Loaded ", counted(std::ssize(loaded), "layer"), ": ", abridged(loaded))};
  std::vector<std::string> fresh;
  for (const Node* node : unfilled) {
    if (std::find(changed.begin(), changed.end(), node->spec.name) != changed.end()) continue;
    constexpr size_t kMostCompared = 100;
    const std::string close = fresh.size() < kMostCompared ? nearest(node->spec.name, ignored) : "";
    fresh.push_back(close.empty() ? node->spec.name
                                  : cat(node->spec.name, " (the file has ", close, ')'));
  }
  if (!fresh.empty()) lines.push_back("Left at their fillers: " + abridged(fresh));
  if (!changed.empty())
    lines.push_back("Changed in shape, and left at their fillers: " + abridged(changed));
  if (!ignored.empty()) lines.push_back("Not in the net, and ignored: " + abridged(ignored));
  return lines;
}

void Loading::require_complete(const std::string& help) const {
  if (unfilled.empty()) return;
  std::vector<std::string> names;
  for (const Node* node : unfilled) names.push_back(node->spec.name);
  const std::string close = nearest(names[0], ignored);
  Report report{.code = Code::weights_mismatch,
                .message = cat("the weights hold nothing for ",
                               names.size() > 1 ? "layers " : "layer ", abridged(names)),
                .help = help,
                .because = !close.empty() ? "they have a layer named " + close
                           : ignored.empty()
                               ? ""
                               : "they have " + abridged(ignored) + ", which the net lacks"};
  unfilled[0]->spec.blame(report);
  throw Error(report);
}

std::string weights_file_bytes(const std::string& path, const KeyedNet& keyed,
                               DeviceState& device_state, const WeightsNotes& notes) {
  if (path.ends_with(kSafetensors)) return named_weights_bytes(keyed, device_state, notes);
  pb::NetParameter file;
  file.set_name(keyed.net->name);
  for (const Node& node : keyed.net->nodes) {
    if (node.is_repeat) continue;
    pb::LayerParameter& layer = *file.add_layer();
    if (!node.spec.legacy) layer.ParsePartialFromString(node.spec.options.wire_format());
    layer.DiscardUnknownFields();  // a plugin's options have no lasting numbers
    layer.set_name(node.spec.name);
    layer.set_type(node.spec.type);
    for (const PortSpec& port : node.params) {
      Array array = device_state.read(keyed.keys[port.id], keyed.net->params[port.id].format);
      array.shape = port.shape;
      to_proto(array, *layer.add_blobs());
    }
  }
  return notes.sealed_onto(serialized(path, file));
}

// Messages that follow each other parse as one.
std::string WeightsNotes::sealed_onto(std::string weights) const {
  weights += message_of(*this).SerializeAsString();
  weights += seal_for(weights);
  return weights;
}

std::map<std::string, std::string> WeightsNotes::metadata() const {
  pb::WeightsNotes rest = message_of(*this);
  const std::string text = rest.recipe();
  rest.clear_recipe();
  return {{"recipe", text}, {"notes", to_hex(rest.SerializeAsString())}};
}

WeightsNotes WeightsNotes::read(const std::string& path) {
  pb::WeightsNotes stored;
  try {
    if (!is_safetensors(path)) {
      read_our_fields(path, stored);
    } else if (const Safetensors file(path, "weights file"); !file.note("minitrain").empty()) {
      stored.ParsePartialFromString(from_hex(file.note("notes")));
      stored.set_recipe(file.note("recipe"));
    }
  } catch (const Error&) {  // which loading it reports
  }
  WeightsNotes notes{.recipe = stored.recipe(), .exported = stored.exported()};
  if (!stored.has_best()) return notes;
  const pb::WeightsNotes::Score& score = stored.best();
  notes.best = {score.output(), score.value(), score.iteration(),
                score.has_run() ? std::optional(score.run()) : std::nullopt};
  return notes;
}

std::shared_ptr<const Recipe> read_recipe(const std::vector<std::string>& files) {
  auto recipe = std::make_shared<Recipe>();
  for (const std::string& path : files) {
    const std::string text = WeightsNotes::read(path).recipe;
    if (!text.empty() && text != Recipe().json()) *recipe = Recipe::from_json(text, path);
  }
  return recipe;
}

}  // namespace mini
