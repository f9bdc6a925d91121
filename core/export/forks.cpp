// What forks of Caffe have only another spelling for. The compiled schema holds their options as
// unknown fields, so they are read from the user's file.
#include <algorithm>

#include "core/export/passes.h"

namespace mini {
namespace {

using Layers = std::vector<DeployLayer>;

void depthwise(DeployLayer& layer) {
  if (layer.proto.type() == "ConvolutionDepthwise") {
    const auto channels = static_cast<uint32_t>(layer.weights[0].shape[0]);
    layer.proto.mutable_convolution_param()->set_num_output(channels);
    layer.proto.mutable_convolution_param()->set_group(channels);
  }
  layer.proto.set_type("Convolution");
}

// Rounding down has no form in Caffe 1.0, and keeps the spelling that it came with.
void pooling(DeployLayer& layer) {
  pb::PoolingParameter& o = *layer.proto.mutable_pooling_param();
  if (o.round_mode() == pb::PoolingParameter::CEIL) o.clear_round_mode();
  if (layer.source.options.child("pooling_param").flag("ceil_mode")) o.DiscardUnknownFields();
}

// NVCaffe's has a Scale's blobs after its own, holds averages and not sums, and has a least eps.
Layers batch_norm(DeployLayer& layer, const DeployNet& net) {
  pb::BatchNormParameter& o = *layer.proto.mutable_batch_norm_param();
  o.DiscardUnknownFields();
  if (layer.weights.size() == 3) return {};
  o.set_eps(std::max(o.eps(), 1e-5F));
  const std::string& top = layer.proto.top(0);
  DeployLayer scale =
      layer.derive(net.unused_name(layer.proto.name() + "_scale"), "Scale", {top}, {top});
  scale.proto.mutable_scale_param()->set_bias_term(true);
  scale.weights = {layer.weights[3], layer.weights[4]};
  layer.weights.resize(3);
  layer.weights[2].values[0] = 1;
  return {scale};
}

Layers axpy(DeployLayer& layer, const DeployNet& net) {
  const pb::LayerParameter p = layer.proto;
  const std::string gates = net.unused_name(p.name() + "_gates");
  const std::string gated = net.unused_name(p.name() + "_gated");
  layer = layer.derive(gates, "Flatten", {p.bottom(0)}, {gates});
  DeployLayer scale = layer.derive(gated, "Scale", {p.bottom(1), gates}, {gated});
  scale.proto.mutable_scale_param()->set_axis(0);
  return {scale, layer.derive(p.name(), "Eltwise", {gated, p.bottom(2)}, {p.top(0)})};
}

// Edits the layer, and returns those that must follow it.
Layers respell(DeployLayer& layer, const DeployNet& net) {
  const std::string type = layer.proto.type();
  if (type == "Axpy") return axpy(layer, net);
  if (type == "BatchNorm") return batch_norm(layer, net);
  if (type == "Pooling") pooling(layer);
  if (type == "ConvolutionDepthwise" || type == "DepthwiseConvolution") depthwise(layer);
  return {};
}

}  // namespace

void respell_fork_layers(DeployNet& net) {
  for (auto layer = net.layers.begin(); layer != net.layers.end(); ++layer) {
    const Layers added = respell(*layer, net);
    layer = net.layers.insert(layer + 1, added.begin(), added.end()) - 1 + std::ssize(added);
  }
}

}  // namespace mini
