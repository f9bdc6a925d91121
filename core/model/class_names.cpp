#include "core/model/class_names.h"

#include <algorithm>

#include "core/base/encoding.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/formats/classes.h"

namespace mini {
namespace {

std::string dataset_of(const LayerSpec& layer) {
  const std::string block = layer.traits().dataset_block;
  if (block.empty()) return "";
  const Options own = layer.options.child(block);
  return own.text("source").empty() ? "" : own.path("source");
}

// Nobody asked for that file, so one that is no list costs only the names.
std::vector<std::string> names_beside(const std::string& dataset) {
  try {
    return read_classes(dataset.empty() ? "" : classes_beside(dataset));
  } catch (const Error& error) {
    warn_once({Code::class_names, error.message + ", so the classes have no names"});
    return {};
  }
}

bool are_own_numbers(const std::vector<std::string>& names) {
  for (size_t k = 0; k < names.size(); ++k) {
    if (names[k] != std::to_string(k)) return false;
  }
  return true;
}

}  // namespace

Recipe recipe_of_outputs(const Options& prototxt, NetState state, const Recipe& trained) {
  Recipe recipe{.classes = trained.classes};
  bool measures = false;
  bool ranks = false;
  for (const Phase phase : {Phase::train, Phase::test}) {
    state.phase = phase;
    for (const LayerSpec& layer : select_layers(prototxt, state)) {
      if (recipe.classes.empty()) recipe.classes = names_beside(dataset_of(layer));
      const LayerTraits traits = layer.traits();
      if (traits.is_loss || traits.scores_classes)
        (traits.measures_distance ? measures : ranks) = true;
    }
  }
  recipe.regression = !ranks && (measures || trained.regression);
  return recipe;
}

std::vector<std::string> class_names(const Recipe& recipe, int64_t count, const std::string& file) {
  std::vector<std::string> names = file.empty() ? recipe.classes : read_classes(file);
  if (std::ssize(names) == count) return names;
  if (!file.empty()) {
    throw Error({.code = Code::config_invalid,
                 .message = cat(file, " has ", counted(std::ssize(names), "name"),
                                ", and the net has scores for ", count),
                 .help = "give one line for each class, in the order of the labels",
                 .where = {file}});
  }
  // One output for two classes is the second's.
  if (count == 1 && names.size() == 2 && !recipe.regression) return {names[1]};
  if (recipe.regression || are_own_numbers(names)) names.clear();
  if (!names.empty()) {
    log_warning({Code::class_names,
                 cat("The dataset's classes.txt has ", counted(std::ssize(names), "name"),
                     ", and the net has scores for ", count,
                     std::ssize(names) < count ? ": the rest go by their numbers" : "")});
  }
  while (std::ssize(names) < count) names.push_back(std::to_string(names.size()));
  names.resize(count);
  return names;
}

std::vector<Report> match_classes(const Net& net, const std::vector<std::string>& trained) {
  std::vector<Report> warnings;
  std::map<std::string, float> places;
  for (size_t k = 0; k < trained.size(); ++k) places.emplace(trained[k], k);
  for (size_t k = 0; k < trained.size(); ++k) places.emplace(folded_name(trained[k]), k);
  for (const Node& node : net.nodes) {
    const std::vector<std::string> own =
        node.source ? names_beside(node.source->name()) : std::vector<std::string>();
    std::vector<float> labels;
    for (const std::string& name : own) {
      const auto place = places.find(places.contains(name) ? name : folded_name(name));
      labels.push_back(place == places.end() ? -1 : place->second);
    }
    size_t k = 0;  // the first that differs
    while (k < std::min(own.size(), trained.size()) && labels[k] == static_cast<float>(k)) ++k;
    const bool all_known = std::ranges::count(labels, -1) == 0;
    // Bare numbers say nothing of what they stand for.
    if (k == std::min(own.size(), trained.size()) || are_own_numbers(own) ||
        (are_own_numbers(trained) && !all_known))
      continue;

    const std::string fact =
        cat("label ", k, " is ", own[k], " in ", classes_beside(node.source->name()), ", and was ",
            trained[k], " in training");
    auto* images =
        dynamic_cast<ImageSource*>(const_cast<Source*>(node.source.get()));  // nothing reads it yet
    if (all_known && images != nullptr && !images->labels() && node.tops.size() > 1) {
      images->renumber(labels);
      warnings.push_back({Code::class_names, cat("The classes of ", node.source->name(),
                                                 " are matched by name, since ", fact)});
      continue;
    }
    Report report{
        .code = Code::config_invalid,
        .message = fact,
        .help =
            "make both sets in one run of mini_data, with --val, or give both the same --classes",
        .because = all_known ? ""
                             : cat("training had no class ",
                                   own[std::ranges::find(labels, -1) - labels.begin()]),
        .source = node.source->name()};
    node.spec.blame(report);
    throw Error(report);
  }
  return warnings;
}

}  // namespace mini
