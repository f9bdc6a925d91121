#include "core/model/stored_weights.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/formats/safetensors.h"
#include "proto/weights.pb.h"

namespace mini {
namespace {

[[noreturn]] void mismatch(const std::string& message) {
  throw Error({.code = Code::weights_mismatch, .message = message});
}

class CaffeWeights : public StoredWeights {
 public:
  explicit CaffeWeights(const std::string& path) : path_(path) {
    seal = read_message(path, "weights file", file_);
    std::map<std::string, int> seen;
    const auto add = [&](const auto& layer) {
      if (layer.blobs_size() > 0)
        left_[order_.emplace_back(layer.name(), seen[layer.name()]++)] = &layer.blobs();
    };
    for (const pb::StoredNet::Layer& layer : file_.layer()) add(layer);
    for (const pb::StoredNet::V1Layer& layer : file_.layers())
      layer.has_layer() ? add(layer.layer()) : add(layer);
    if (file_.layer().empty() && order_.empty())
      refuse_if_foreign(path, start_of_file(path, 4096), "weights file");
  }

  std::optional<std::vector<StoredBlob>> take(const LayerName& name, const Node& node) override {
    const auto found = left_.extract(name);
    if (found.empty()) return std::nullopt;
    if (found.mapped()->size() != std::ssize(node.params)) {
      mismatch(cat("the layer has ", counted(std::ssize(node.params), "parameter"), ", and ", path_,
                   " holds ", found.mapped()->size(), " for it"));
    }
    std::vector<StoredBlob> blobs;
    for (const pb::BlobProto& blob : *found.mapped()) blobs.push_back(from_proto(blob, path_));
    return blobs;
  }

  std::vector<LayerName> in_order() const override { return order_; }

  std::vector<std::string> left() const override {
    std::vector<std::string> names;
    for (const auto& entry : left_) names.push_back(entry.first.first);
    return names;
  }

 private:
  std::string path_;
  pb::StoredNet file_;
  std::vector<LayerName> order_;
  std::map<LayerName, const google::protobuf::RepeatedPtrField<pb::BlobProto>*> left_;
};

class NamedWeights : public StoredWeights {
 public:
  explicit NamedWeights(const std::string& path) : path_(path), file_(path, "weights file") {
    seal = file_.seal();
    for (const auto& entry : file_.entries()) {
      if (!entry.first.ends_with(".num_batches_tracked")) left_.insert(entry.first);
    }
  }

  std::optional<std::vector<StoredBlob>> take(const LayerName& name, const Node& node) override {
    std::vector<std::string> names;
    for (size_t k = 0; k < node.params.size(); ++k) names.push_back(tensor_name(name, node, k));
    if (names.size() == 1 && !left_.contains(names[0])) names[0] = name.first;  // a bare tensor
    std::vector<bool> present;
    for (const std::string& tensor : names) present.push_back(left_.erase(tensor) > 0);
    const auto first = std::ranges::find(present, true);
    if (first == present.end()) return std::nullopt;
    order_.emplace(file_.entries().at(names[first - present.begin()]).first, name);

    for (const char* usual : {".weight", ".bias", ".running_mean"}) {
      if (name.second == 0 && left_.erase(name.first + usual) > 0)
        mismatch(cat(path_, " holds ", name.first, usual, ", and the layer has no such parameter"));
    }
    std::vector<StoredBlob> blobs;
    for (size_t k = 0; k < names.size(); ++k) {
      const PortSpec& param = node.params[k];
      if (!present[k] && !param.if_absent)
        mismatch(cat(path_, " has the layer, and no ", names[k]));
      Array array = present[k]
                        ? file_.read(names[k])
                        : Array{param.shape, std::vector(param.shape.count(), *param.if_absent)};
      while (array.shape.rank() > param.shape.rank() && array.shape[0] == 1)
        array.shape = array.shape.slice(1);
      blobs.push_back({std::move(array)});
    }
    return blobs;
  }

  std::vector<LayerName> in_order() const override {
    std::vector<LayerName> names;
    for (const auto& entry : order_) names.push_back(entry.second);
    return names;
  }

  std::vector<std::string> left() const override { return {left_.begin(), left_.end()}; }

 private:
  std::string path_;
  Safetensors file_;
  std::set<std::string> left_;
  std::multimap<int64_t, LayerName> order_;  // by place in the file
};

}  // namespace

std::unique_ptr<StoredWeights> StoredWeights::open(const std::string& path) {
  if (is_safetensors(path)) return std::make_unique<NamedWeights>(path);
  return std::make_unique<CaffeWeights>(path);
}

std::string tensor_name(const LayerName& layer, const Node& node, size_t k) {
  const std::string& own = node.params[k].name;
  return cat(layer.first, layer.second > 0 ? cat('#', layer.second + 1) : "", '.',
             own.empty() ? cat(k) : own);
}

}  // namespace mini
