// A deploy prototxt and its weights, as Caffe 1.0 wants them.
#include <algorithm>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/export/passes.h"
#include "core/formats/blob_file.h"
#include "core/model/weights_file.h"
#include "proto/net.pb.h"

namespace mini {
namespace {

bool is_among(const std::string& word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

// The types that Caffe computes correctly in place, and its others that can be in a deploy net.
constexpr std::string_view kInPlaceTypes =
    "BatchNorm Bias BNLL Dropout ELU Exp Log Power PReLU ReLU Scale Sigmoid TanH Threshold";
constexpr std::string_view kOtherTypes =
    "AbsVal ArgMax BatchReindex Concat Convolution Crop Deconvolution DummyData Eltwise Embed "
    "Filter Flatten Im2col InnerProduct Input LRN LSTM MVN Parameter Pooling Reduction Reshape RNN "
    "Silence Slice Softmax Split SPP Tile";

void warn_of_later_additions(DeployNet& net) {
  std::map<std::string, std::vector<std::string>> users;
  for (const DeployLayer& layer : net.layers) {
    if (!is_among(layer.type, kInPlaceTypes) && !is_among(layer.type, kOtherTypes))
      users[layer.type].push_back(layer.name);
    for (const char* field : {"round_mode", "ceil_mode"}) {
      if (layer.options.child("pooling_param").has(field)) users[field].push_back(layer.name);
    }
  }
  for (const auto& [addition, names] : users) {
    net.warnings.push_back({Code::export_differs,
                            cat("Caffe 1.0 has no ", addition, ", and cannot read layer ", names[0],
                                names.size() > 1 ? cat(" and ", names.size() - 1, " more") : "")});
  }
}

// In the layers from `first` on.
void swap_blob_names(DeployNet& net, size_t first, const std::string& a, const std::string& b) {
  for (size_t i = first; i < net.layers.size(); ++i) {
    for (auto* blobs : {&net.layers[i].bottoms, &net.layers[i].tops}) {
      for (std::string& blob : *blobs) blob = blob == a ? b : blob == b ? a : blob;
    }
  }
}

// Gives the value that layer `number` makes in place a name of its own.
void rename_top(DeployNet& net, size_t number, const std::string& old_name) {
  const std::string name = net.unused_name(old_name);
  std::ranges::replace(net.layers[number].tops, old_name, name);
  swap_blob_names(net, number + 1, old_name, name);
  std::ranges::replace(net.outputs, old_name, name);
}

// Outputs get back the names that they had, unless an input has that name.
void restore_outputs(DeployNet& net, const std::vector<std::string>& names, const Net& built) {
  for (size_t i = 0; i < names.size(); ++i) {
    const auto has_name = [&](int id) { return built.values[id].name == names[i]; };
    if (std::ranges::any_of(built.inputs(), has_name)) continue;
    swap_blob_names(net, 0, names[i], net.outputs[i]);
    net.outputs[i] = names[i];
  }
}

// In place, Caffe really overwrites the bottom: for its other readers too, and for the blob whose
// memory it shares.
void separate_unsafe_tops(DeployNet& net) {
  const Net built = net.build();
  const std::vector<int> numbers = layer_numbers(built);
  const std::vector<std::string> outputs = net.outputs;
  for (size_t i = built.nodes.size(); i-- > 0;) {
    const Node& node = built.nodes[i];
    for (size_t k = 0; k < std::min(node.bottoms.size(), node.tops.size()); ++k) {
      const Value& x = built.values[node.bottoms[k].id];
      const bool safe = is_among(node.spec.type, kInPlaceTypes) && x.readers == 1 &&
                        !built.nodes[x.producer].aliases();
      if (node.spec.tops[k] == x.name && !safe) rename_top(net, numbers[i], x.name);
    }
  }
  restore_outputs(net, outputs, built);
}

// Caffe's outputs are the tops that nothing reads, such as a part of a Slice that is not needed.
void silence_other_tops(DeployNet& net) {
  const Net built = net.build();
  std::vector<std::string> unread;
  for (const int id : built.outputs) {
    const std::string& name = built.values[id].name;
    if (std::ranges::count(net.outputs, name) == 0) unread.push_back(name);
  }
  if (!unread.empty())
    net.layers.push_back(net.layers.back().derive({net.unused_name("silence"), "Silence", unread}));
}

// Caffe gives a stored layer's weights to the first layer of its name.
void name_layers_apart(DeployNet& net) {
  std::set<std::string> seen;
  for (DeployLayer& layer : net.layers) {
    if (!seen.insert(layer.name).second) layer.name = net.unused_name(layer.name);
  }
}

}  // namespace

void write_caffe(DeployNet& net, const std::string& prototxt, const std::string& caffemodel) {
  separate_unsafe_tops(net);
  silence_other_tops(net);
  name_layers_apart(net);
  warn_of_later_additions(net);

  pb::NetParameter stored;
  if (!net.name.empty()) stored.set_name(net.name);
  std::string text;
  for (const std::string& line : net.describe()) text += "# " + join(split(line, '\n'), " ") + '\n';
  text += net.prototxt().str();
  for (const DeployLayer& layer : net.layers) {
    pb::LayerParameter& entry = *stored.add_layer();
    entry.set_name(layer.name);
    entry.set_type(layer.type);
    for (const Array& blob : layer.weights) to_proto(blob, *entry.add_blobs());
  }
  const std::string weights =
      WeightsNotes{.recipe = net.recipe.json(), .exported = true}.sealed_onto(
          serialized(caffemodel, stored));
  make_way(caffemodel, [](const std::string& path) { return WeightsNotes::read(path).exported; });
  write_file(caffemodel, weights);
  write_file(prototxt, text);
}

}  // namespace mini
