#include "core/config/layer_spec.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/tensor/shape.h"

namespace mini {
namespace {

Phase phase_of(const Options& block) {
  return block.text("phase") == "TRAIN" ? Phase::train : Phase::test;
}

bool matches(const Options& rule, const NetState& state) {
  const auto staged = [&](const std::string& stage) {
    return std::find(state.stages.begin(), state.stages.end(), stage) != state.stages.end();
  };
  const std::vector<std::string> needed = rule.texts("stage");
  const std::vector<std::string> barred = rule.texts("not_stage");
  const int level = state.level.value_or(0);
  return (!rule.has("phase") || phase_of(rule) == state.phase) &&
         (!rule.has("min_level") || level >= rule.integer("min_level")) &&
         (!rule.has("max_level") || level <= rule.integer("max_level")) &&
         std::all_of(needed.begin(), needed.end(), staged) &&
         std::none_of(barred.begin(), barred.end(), staged);
}

bool takes_part(const Options& layer, const NetState& state) {
  if (layer.has("include") && layer.has("exclude")) {
    layer.refuse("exclude", "the layer has both include and exclude rules", "keep one kind");
  }
  const bool including = layer.has("include");
  const std::vector<Options> rules = layer.children(including ? "include" : "exclude");
  return including == std::any_of(rules.begin(), rules.end(),
                                  [&](const Options& rule) { return matches(rule, state); });
}

// INNER_PRODUCT is InnerProduct; the table has those that break the rule.
std::string modern_type(const std::string& legacy) {
  static const std::map<std::string, std::string> kIrregular = {{"ABSVAL", "AbsVal"},
                                                                {"ARGMAX", "ArgMax"},
                                                                {"BNLL", "BNLL"},
                                                                {"HDF5_DATA", "HDF5Data"},
                                                                {"HDF5_OUTPUT", "HDF5Output"},
                                                                {"LRN", "LRN"},
                                                                {"MVN", "MVN"},
                                                                {"RELU", "ReLU"},
                                                                {"SOFTMAX_LOSS", "SoftmaxWithLoss"},
                                                                {"TANH", "TanH"},
                                                                {"NONE", ""}};
  if (const auto found = kIrregular.find(legacy); found != kIrregular.end()) return found->second;
  std::string name;
  for (const std::string& word : split(legacy, '_')) {
    name += word[0];
    for (const char c : word.substr(1)) name += static_cast<char>(std::tolower(c));
  }
  return name;
}

void read_legacy(LayerSpec& spec) {
  const Options& o = spec.options;
  if (o.has("layer")) {
    o.refuse("layer", "this net is in Caffe's first format, `layers { layer { ... } }`",
             "rewrite it with Caffe's upgrade_net_proto_text");
  }
  spec.type = modern_type(spec.type);
  const auto spread = [&](const auto& list, auto set) {
    spec.params.resize(std::max(spec.params.size(), list.size()));
    for (size_t k = 0; k < list.size(); ++k) set(spec.params[k], list[k]);
  };
  spread(o.texts("param"), [](ParamSpec& p, const std::string& name) { p.shared_name = name; });
  spread(o.texts("blob_share_mode"),
         [](ParamSpec& p, const std::string& mode) { p.permissive = mode == "PERMISSIVE"; });
  spread(o.reals("blobs_lr"), [](ParamSpec& p, float mult) { p.lr_mult = mult; });
  spread(o.reals("weight_decay"), [](ParamSpec& p, float mult) { p.decay_mult = mult; });
}

void read_modern(LayerSpec& spec) {
  const Options& o = spec.options;
  if (o.has("phase")) spec.phase = phase_of(o);
  spec.propagate_down = o.integers("propagate_down");
  for (const Options& param : o.children("param")) {
    ParamSpec& p = spec.params.emplace_back();
    p.shared_name = param.text("name");
    p.permissive = param.text("share_mode") == "PERMISSIVE";
    if (param.has("lr_mult")) p.lr_mult = param.real("lr_mult");
    if (param.has("decay_mult")) p.decay_mult = param.real("decay_mult");
  }
}

void add_if_selected(const Options& layer, bool legacy, const NetState& state,
                     std::vector<LayerSpec>& all) {
  LayerSpec spec{.name = layer.text("name"),
                 .type = layer.text("type"),
                 .bottoms = layer.texts("bottom"),
                 .tops = layer.texts("top"),
                 .loss_weights = layer.reals("loss_weight"),
                 .phase = state.phase,
                 .legacy = legacy,
                 .options = layer.of_layer(layer.text("name"))};
  try {
    if (!takes_part(layer, state)) return;
    if (std::max(std::ssize(spec.bottoms), std::ssize(spec.tops)) > kMostPorts) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("the layer has more than ", kMostPorts, " bottoms or tops"),
                   .help = "share them among several layers"});
    }
    legacy ? read_legacy(spec) : read_modern(spec);
    if (layer.has("blobs")) {
      layer.refuse("blobs", "the layer has its weights written in the prototxt",
                   "give them in a .caffemodel with --weights");
    }
  } catch (Error& error) {
    spec.blame(error);
    throw;
  }
  all.push_back(std::move(spec));
}

// `input: "data"` at the top of a net stands for an Input layer named "input".
Options legacy_input_layer(const Options& net) {
  const std::vector<std::string> names = net.texts("input");
  const std::vector<int64_t> dims = net.integers("input_dim");
  const std::vector<Options> shapes = net.children("input_shape");
  if (shapes.empty() ? dims.size() != 4 * names.size()
                     : shapes.size() != names.size() || !dims.empty()) {
    net.refuse("input",
               cat("the net has ", counted(std::ssize(names), "input"), ", ", dims.size(),
                   " input_dim and ", shapes.size(), " input_shape"),
               "give each input four input_dim, or one input_shape");
  }
  Options layer = Options::layer("input", "Input", {}, names);
  for (int i = 0; i < std::ssize(names); ++i) {
    layer.add("input_param.shape.dim", shapes.empty() ? Shape(dims).slice(4 * i, 4 * i + 4).dims()
                                                      : shapes[i].integers("dim"));
  }
  return layer.at(net.where("input"));
}

std::mutex traits_mutex;

std::map<std::string, LayerTraits>& declared_traits() {
  static std::map<std::string, LayerTraits> all = {
      {"HDF5Output", {.training_only = true}},
      {"WindowData", {.dataset_block = "window_data_param", .reads_images = true, .channels = 3}}};
  return all;
}

std::vector<Options> makers_of(const Options& net, const std::string& blob) {
  std::vector<Options> layers = net.children(net.has("layers") ? "layers" : "layer");
  std::erase_if(layers, [&](const Options& layer) {
    return std::ranges::count(layer.texts("top"), blob) == 0 ||
           std::ranges::count(layer.texts("bottom"), blob) > 0;
  });
  return layers;
}

// As in Caffe, an `input` without a shape is no input, if a layer makes that blob.
bool has_only_leftover_inputs(const Options& net) {
  return std::ranges::none_of(
      net.texts("input"), [&](const std::string& blob) { return makers_of(net, blob).empty(); });
}

void note_silenced_tops(std::vector<LayerSpec>& all) {
  std::map<std::string, bool> only_silenced;
  for (const LayerSpec& spec : all) {
    for (const std::string& bottom : spec.bottoms)
      only_silenced.try_emplace(bottom, true).first->second &= spec.traits().discards;
  }
  for (LayerSpec& spec : all) {
    for (const std::string& top : spec.tops) {
      if (only_silenced[top]) spec.silenced_tops.insert(top);
    }
  }
}

}  // namespace

void declare_traits(const std::string& type, const LayerTraits& traits) {
  const std::lock_guard lock(traits_mutex);
  declared_traits()[type] = traits;
}

LayerTraits LayerSpec::traits() const {
  const std::lock_guard lock(traits_mutex);
  const auto found = declared_traits().find(type);
  LayerTraits known = found == declared_traits().end() ? LayerTraits{} : found->second;
  known.is_loss |= type.ends_with("Loss");
  return known;
}

NetState NetState::overlaid_with(const Options& block) const {
  NetState state = *this;
  if (block.has("phase")) state.phase = phase_of(block);
  if (block.has("level")) state.level = static_cast<int>(block.integer("level"));
  for (const std::string& stage : block.texts("stage")) state.stages.push_back(stage);
  return state;
}

void LayerSpec::blame(Report& report) const {
  if (!report.layer.empty()) return;
  report.layer = name;
  report.layer_type = type;
  if (report.where.file.empty()) report.where = options.where();
}

std::vector<LayerSpec> select_layers(const Options& net, const NetState& given) {
  NetState state = NetState{}.overlaid_with(net.child("state"));
  state.phase = given.phase;
  if (given.level) state.level = given.level;
  state.stages.insert(state.stages.end(), given.stages.begin(), given.stages.end());
  if (net.has("layer") && net.has("layers")) {
    net.refuse("layers", "the net mixes `layer` with the older `layers`",
               "use one form throughout");
  }
  std::vector<LayerSpec> all;
  if (net.has("input_dim") || net.has("input_shape") || !has_only_leftover_inputs(net)) {
    add_if_selected(legacy_input_layer(net), false, state, all);
  }
  for (const Options& layer : net.children("layer")) add_if_selected(layer, false, state, all);
  for (const Options& layer : net.children("layers")) add_if_selected(layer, true, state, all);
  int64_t ports = 0;
  for (const LayerSpec& spec : all) ports += std::ssize(spec.bottoms) + std::ssize(spec.tops);
  if (ports > kMostNetPorts) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat("the net has ", ports, " bottoms and tops, more than ", kMostNetPorts),
         .help = "use fewer layers"});
  }
  note_silenced_tops(all);
  return all;
}

void explain_absent_blob(const Options& net, const std::vector<LayerSpec>& selected,
                         Report& report) {
  const auto makes = [&](const LayerSpec& spec) {
    return std::ranges::count(spec.tops, report.blob) >
           std::ranges::count(spec.bottoms, report.blob);
  };
  if (const auto later = std::ranges::find_if(selected, makes); later != selected.end()) {
    report.because =
        cat("layer ", later->name, " makes it only later (", later->options.where().str(), ')');
    report.help = "layers run in the order of the file: move that one up";
    return;
  }
  std::vector<std::string> names;
  std::set<std::string> stages;
  for (const Options& layer : makers_of(net, report.blob)) {
    names.push_back(cat(layer.text("name"), " (", layer.where().str(), ')'));
    for (const Options& rule : layer.children("include")) {
      if (rule.has("phase") && !selected.empty() && phase_of(rule) != selected[0].phase) continue;
      for (const std::string& stage : rule.texts("stage")) stages.insert(stage);
    }
  }
  if (names.empty()) return;
  report.because = cat("the rules of the layers that make it leave them out: ", abridged(names));
  report.help =
      stages.empty()
          ? "make it in this phase and at this level too, or keep this layer to theirs with an "
            "include rule"
          : cat("name a stage with --stage, or in the solver's train_state or test_state: ",
                join({stages.begin(), stages.end()}));
}

}  // namespace mini
