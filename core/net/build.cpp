// From layer specs to a Net: once from a prototxt, and again for each other shape of its batches.
#include <algorithm>
#include <set>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/net/in_step.h"
#include "core/net/net.h"
#include "core/net/registry.h"

namespace mini {
namespace {

// The layers after a broken one are still checked, but not those that read from it.
class NetBuilder {
 public:
  // With a `model`, the net is that one again, and takes over its sources.
  explicit NetBuilder(const NetRequest& request, const Net* model = nullptr)
      : request_(request), model_(model) {}

  void add(const LayerSpec& spec) {
    try {
      const LayerType& type = type_of(spec);
      const auto is_broken = [&](const std::string& blob) { return broken_.contains(blob); };
      if (std::none_of(spec.bottoms.begin(), spec.bottoms.end(), is_broken)) {
        type.splits&& spec.bottoms.size() > 1 ? add_each_bottom(spec, type) : add_node(spec, type);
        note_unread(spec);
        return;
      }
    } catch (Error& error) {
      spec.blame(error);
      if (error.code != Code::unknown_layer || missing_types_.insert(spec.type).second) ++causes;
      problems.push_back(error);
    }
    broken_.insert(spec.tops.begin(), spec.tops.end());
  }

  Net net;
  std::vector<Report> problems;
  size_t causes = 0;  // a missing type counts once, so that fifty of one do not hide another
  std::map<std::string, std::pair<Location, std::vector<std::string>>> unread;  // layers, by option

 private:
  static const LayerType& type_of(const LayerSpec& spec) {
    try {
      return find_layer_type(spec.type);
    } catch (Error& error) {
      error.where = spec.options.where("type");
      throw;
    }
  }

  void note_unread(const LayerSpec& spec) {
    for (const Options::Unread& option : spec.options.unread()) {
      auto& [where, layers] = unread[option.field];
      if (layers.empty()) where = option.where;
      layers.push_back(spec.name);
    }
  }

  void add_each_bottom(const LayerSpec& spec, const LayerType& type) {
    if (spec.tops.size() != spec.bottoms.size()) {
      spec.options.refuse("",
                          cat("the layer has ", counted(std::ssize(spec.bottoms), "bottom"),
                              " and ", counted(std::ssize(spec.tops), "top")),
                          "give it one top for each bottom");
    }
    const int first = static_cast<int>(net.nodes.size());
    if (first + std::ssize(spec.bottoms) > kMostLayers) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("the net has more than ", kMostLayers,
                                  " layers, with one for each bottom here"),
                   .help = "use fewer layers"});
    }
    LayerSpec one = spec;
    for (size_t i = 0; i < spec.bottoms.size(); ++i) {
      one.bottoms = {spec.bottoms[i]};
      one.tops = {spec.tops[i]};
      if (spec.loss_weights.size() == spec.tops.size()) one.loss_weights = {spec.loss_weights[i]};
      if (spec.propagate_down.size() == spec.tops.size())
        one.propagate_down = {spec.propagate_down[i]};
      add_node(one, type, i == 0 ? -1 : first);
    }
  }

  void add_node(const LayerSpec& spec, const LayerType& type, int twin = -1) {
    Node node{.spec = spec, .type = &type, .layer = type.make(), .is_repeat = twin >= 0};
    node.cache_size = request_.cache_size;
    node.number = static_cast<int>(net.nodes.size());
    node.random = Random{request_.seed}.fork(spec.name).fork(name_uses_[spec.name]++);
    for (int i = 0; i < std::ssize(spec.bottoms); ++i) node.bottoms.push_back(bottom_port(spec, i));
    for (const std::string& top : spec.tops) {
      const auto given = request_.input_shapes.find(top);
      node.given_shapes.push_back(
          given == request_.input_shapes.end() ? std::nullopt : std::optional(given->second));
    }
    if (model_ != nullptr) {
      node.first = model_->nodes[node.number].layer;
      node.source = model_->nodes[node.number].source;
      node.label_counts = model_->nodes[node.number].label_counts;
    } else if (const auto given = request_.sources.find(spec.name);
               given != request_.sources.end()) {
      node.source = given->second;
    }
    node.net = &net;
    model_ != nullptr && model_->nodes[node.number].batches ? take_over(node) : node.set_up();
    node.net = nullptr;
    if (spec.frozen && std::ranges::any_of(node.params, &PortSpec::updated)) {
      spec.options.refuse("", "the layer changes its weights in forward, and so cannot be frozen",
                          "leave it out of --freeze");
    }
    for (int k = 0; k < std::ssize(node.params); ++k) {
      node.params[k].id = add_param(node, k, twin < 0 ? -1 : net.nodes[twin].params[k].id);
    }
    for (const PortSpec& bottom : node.bottoms) ++net.values[bottom.id].readers;
    Node& added = net.nodes.emplace_back(std::move(node));
    for (int i = 0; i < std::ssize(added.tops); ++i)
      added.tops[i].id = add_value(added, i, spec.tops.empty());
  }

  // A layer that makes batches is set up once, however their shapes change.
  void take_over(Node& node) const {
    node.is_input = true;
    node.batches = model_->nodes[node.number].batches;
    Setup setup(node);
    for (int i = 0; i < setup.top_count(); ++i) setup.top(i, *node.given_shapes[i]);
  }

  PortSpec bottom_port(const LayerSpec& spec, int i) const {
    try {
      const int id = net.value_named(spec.bottoms[i]);
      const Value& value = net.values[id];
      return {.id = id, .shape = value.shape, .seen = value.shape, .origins = value.origins};
    } catch (Error& error) {
      error.where = spec.options.where("bottom", i);
      throw;
    }
  }

  int add_value(const Node& node, int i, bool unnamed) {
    const LayerSpec& spec = node.spec;
    const std::string& name = spec.tops[i];
    const bool in_place = i < std::ssize(spec.bottoms) && spec.bottoms[i] == name;
    if (net.blobs.contains(name) && !in_place && !unnamed) {
      const LayerSpec& earlier = net.nodes[net.values[net.blobs[name]].producer].spec;
      throw Error({.code = Code::config_invalid,
                   .message = cat("the top ", name, " is also made by layer ", earlier.name, " (",
                                  earlier.options.where().str(), ')'),
                   .help = "rename one, or keep each to its own phase with an include rule",
                   .where = spec.options.where("top", i),
                   .blob = name});
    }
    const float default_weight = node.is_loss && i == 0 ? 1 : 0;
    net.values.push_back(
        {.name = name,
         .shape = node.tops[i].shape,
         .origins = node.tops[i].origins,
         .producer = node.number,
         .loss_weight = spec.loss_weights.empty() ? default_weight : spec.loss_weights[i]});
    const int id = static_cast<int>(net.values.size()) - 1;
    if (!unnamed) net.blobs[name] = id;
    return id;
  }

  int add_param(const Node& node, int k, int id) {
    const ParamSpec spec = k < std::ssize(node.spec.params) ? node.spec.params[k] : ParamSpec{};
    const PortSpec& port = node.params[k];
    if (id < 0 && shared_.contains(spec.shared_name)) id = shared_[spec.shared_name];
    if (id >= 0) {
      share(net.params[id], spec, port.shape);
      net.params[id].frozen |= node.spec.frozen;
      return id;
    }
    const Layout layout =
        port.layout == PortSpec::LayoutRule::channels_last ? Layout::channels_last : Layout::plain;
    net.params.push_back({node.number,
                          k,
                          {port.shape, Type::f32, layout},
                          port.filler,
                          spec.lr_mult,
                          spec.decay_mult,
                          port.gradient,
                          node.spec.frozen});
    id = static_cast<int>(net.params.size()) - 1;
    if (!spec.shared_name.empty()) shared_[spec.shared_name] = id;
    return id;
  }

  static void share(Param& param, const ParamSpec& spec, const Shape& shape) {
    const Shape& owned = param.format.shape;
    if (spec.permissive ? owned.count() != shape.count() : owned != shape) {
      throw Error(
          {.code = Code::shape_mismatch,
           .message = cat("a shared parameter has the shape ", owned, " at its first use and ",
                          shape, " here"),
           .help = "layers that share weights need bottoms and options that give the same shape",
           .expected_shape = owned.dims(),
           .actual_shape = shape.dims()});
    }
    const auto agree = [&](std::optional<float>& held, std::optional<float> given,
                           const char* field) {
      if (held && given && *held != *given) {
        throw Error({.code = Code::config_invalid,
                     .message = cat("the shared parameter ", spec.shared_name, " has ", field, ' ',
                                    *held, " at its first use and ", *given, " here"),
                     .help = "give it once"});
      }
      if (given) held = given;
    };
    agree(param.lr_mult, spec.lr_mult, "lr_mult");
    agree(param.decay_mult, spec.decay_mult, "decay_mult");
  }

  const NetRequest& request_;
  const Net* model_;
  std::set<std::string> broken_;
  std::map<std::string, int> shared_;
  std::map<std::string, int> name_uses_;
  std::set<std::string> missing_types_;
};

// Weights and recurrent state outlast a batch, so they cannot follow its shape.
void require_same_state(const Node& before, const Node& now) {
  const auto require = [&](const std::string& name, const Shape& held, const Shape& needed) {
    if (held == needed) return;
    Report report{.code = Code::shape_mismatch,
                  .message = cat(now.spec.name, name, " would need the shape ", needed,
                                 ", and it has ", held),
                  .help = "give this layer inputs of one size"};
    now.spec.blame(report);
    throw Error(report);
  };
  for (size_t k = 0; k < now.params.size(); ++k)
    require(cat('.', k), before.params.at(k).shape, now.params[k].shape);
  for (size_t k = 0; k < now.scratch.size(); ++k) {
    if (now.scratch[k].carried)
      require("'s state", before.scratch.at(k).shape, now.scratch[k].shape);
  }
}

Net reshaped(const Net& model, const Shapes& shapes, const std::vector<LayerSpec>& specs,
             NetRequest request) {
  for (const Node& node : model.nodes) {
    if (!node.source && !node.is_input) continue;
    for (const PortSpec& top : node.tops)
      request.input_shapes[model.values[top.id].name] =
          shapes.contains(top.id) ? shapes.at(top.id) : top.shape;
  }
  NetBuilder builder(request, &model);
  for (const LayerSpec& spec : specs) builder.add(spec);
  throw_if_any(builder.problems);
  Net net = std::move(builder.net);
  for (size_t i = 0; i < net.nodes.size(); ++i) require_same_state(model.nodes[i], net.nodes[i]);
  net.name = model.name;
  net.phase = model.phase;
  net.force_backward = model.force_backward;
  net.outputs = model.outputs;
  return net;
}

}  // namespace

Net Net::build(const Options& prototxt, const NetRequest& request) {
  NetBuilder builder(request);
  std::vector<LayerSpec> specs = select_layers(prototxt, request.state);
  for (LayerSpec& spec : specs) {
    spec.trained = request.trained;
    spec.frozen = std::ranges::any_of(request.frozen, [&](const std::string& pattern) {
      return matches_pattern(spec.name, pattern);
    });
  }
  if (specs.empty()) {
    prototxt.refuse("", cat("the net has no layer in the ", name_of(request.state.phase), " phase"),
                    "check its include rules, and --phase, --stage and --level");
  }
  constexpr size_t kMostProblems = 50;  // each may search the whole net for a similar name
  for (size_t i = 0; i < specs.size() && builder.causes < kMostProblems; ++i) builder.add(specs[i]);
  for (Report& problem : builder.problems) {
    if (problem.code == Code::unknown_blob && !problem.blob.empty())
      explain_absent_blob(prototxt, specs, problem);
  }
  throw_if_any(builder.problems);

  Net net = std::move(builder.net);
  for (const auto& [field, uses] : builder.unread) {
    net.warnings.push_back(
        {Code::no_effect,
         cat(uses.first.str(), ": ", field, " has no effect on ",
             uses.second.size() > 1 ? "layers " : "layer ", abridged(uses.second))});
  }
  net.name = prototxt.text("name");
  net.phase = request.state.phase;
  net.force_backward = prototxt.flag("force_backward");
  if (prototxt.flag("debug_info")) {
    net.warnings.push_back({Code::no_effect, prototxt.where("debug_info").str() +
                                                 ": debug_info has no effect; use --mode debug"});
  }
  for (int id = 0; id < std::ssize(net.values); ++id) {
    if (net.values[id].readers == 0) net.outputs.push_back(id);
  }
  std::stable_sort(net.outputs.begin(), net.outputs.end(),
                   [&](int a, int b) { return net.values[a].name < net.values[b].name; });
  for (const Node& node : net.nodes)
    net.warnings.insert(net.warnings.end(), node.warnings.begin(), node.warnings.end());
  keep_in_step(net);
  net.reshape = [specs, request](const Net& self, const Shapes& shapes) {
    return reshaped(self, shapes, specs, request);
  };
  return net;
}

}  // namespace mini
