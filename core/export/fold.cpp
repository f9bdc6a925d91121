// With stored statistics, BatchNorm is y = gain * x + shift for each channel, as Scale and Bias
// are. A layer that makes x by a product takes that into its own weights.
#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/export/passes.h"

namespace mini {
namespace {

struct Affine {
  std::vector<double> gain, shift;

  explicit Affine(int64_t channels) : gain(channels, 1), shift(channels, 0) {}

  // Then y * scale + bias. Each has a value for every channel, or one for all, or is null.
  void then(const Array* scale, const Array* bias) {
    for (size_t c = 0; c < gain.size(); ++c) {
      const double factor = scale != nullptr ? scale->values[c % scale->values.size()] : 1;
      gain[c] *= factor;
      shift[c] = shift[c] * factor + (bias != nullptr ? bias->values[c % bias->values.size()] : 0);
    }
  }
};

bool is_channel_axis(int axis, int rank) { return axis == 1 || axis == 1 - rank; }

bool uses_batch_statistics(const pb::LayerParameter& layer) {
  const pb::BatchNormParameter& o = layer.batch_norm_param();
  return o.has_use_global_stats() ? !o.use_global_stats() : layer.has_phase();
}

Affine from_statistics(const DeployLayer& layer) {
  const std::vector<Array>& blobs = layer.weights;
  const double factor = blobs[2].values[0] == 0 ? 0 : 1.0 / blobs[2].values[0];
  Affine affine(blobs[0].shape.count());
  for (size_t c = 0; c < affine.gain.size(); ++c) {
    const double variance = blobs[1].values[c] * factor + layer.proto.batch_norm_param().eps();
    if (variance <= 0) {
      Report report{.code = Code::value_out_of_range,
                    .message = cat("the variance of channel ", c, " is ", variance, " with eps"),
                    .help = "it must be positive: check that the weights belong to this net",
                    .value = variance};
      layer.source.blame(report);
      throw Error(report);
    }
    affine.gain[c] = 1 / std::sqrt(variance);
    affine.shift[c] = -blobs[0].values[c] * factor * affine.gain[c];
  }
  return affine;
}

std::optional<Affine> affine_of(const DeployLayer& layer, const Shape& x) {
  const pb::LayerParameter& p = layer.proto;
  if (p.bottom_size() != 1) return std::nullopt;
  if (p.type() == "BatchNorm" && !uses_batch_statistics(p)) return from_statistics(layer);
  if ((p.type() != "Scale" && p.type() != "Bias") || x.rank() < 2) return std::nullopt;
  const bool scales = p.type() == "Scale";
  const std::vector<Array>& blobs = layer.weights;
  const int rank = blobs[0].shape.rank();
  const int axis = scales ? p.scale_param().axis() : p.bias_param().axis();
  if (rank > 1 || (rank == 1 && !is_channel_axis(axis, x.rank()))) return std::nullopt;
  Affine affine(x[1]);
  affine.then(scales ? &blobs[0] : nullptr, !scales || blobs.size() > 1 ? &blobs.back() : nullptr);
  return affine;
}

// Which output channel each of a layer's weights serves.
struct Channels {
  int64_t run = 1;    // weights in a row that serve one channel
  int64_t cycle = 1;  // channels that such runs go through before they start again
  int64_t group = 0;  // weights before the next `cycle` channels begin; 0 for no groups

  int64_t of(int64_t i) const { return i / run % cycle + (group > 0 ? i / group * cycle : 0); }
};

// Null unless the layer is a product whose outputs lie along axis 1.
std::optional<Channels> channels_of(const DeployLayer& layer, const Shape& top) {
  const pb::LayerParameter& p = layer.proto;
  if (p.bottom_size() != 1 || layer.weights.empty() || top.rank() < 2) return std::nullopt;
  const Shape& w = layer.weights[0].shape;
  if (p.type() == "InnerProduct" && top.rank() == 2)
    return Channels{p.inner_product_param().transpose() ? 1 : w[1], top[1]};
  if (p.type() == "Scale" && w.rank() == 1 && is_channel_axis(p.scale_param().axis(), top.rank()))
    return Channels{1, top[1]};
  if (!is_channel_axis(p.convolution_param().axis(), top.rank())) return std::nullopt;
  if (p.type() == "Convolution") return Channels{w.count(1), top[1]};
  if (p.type() == "Deconvolution")
    return Channels{w.count(2), w[1], w.count() / p.convolution_param().group()};
  return std::nullopt;
}

void absorb(DeployLayer& layer, const Channels& channels, const Affine& affine) {
  std::vector<float>& w = layer.weights[0].values;
  for (int64_t i = 0; i < std::ssize(w); ++i)
    w[i] = static_cast<float>(w[i] * affine.gain[channels.of(i)]);
  const int64_t count = std::ssize(affine.gain);
  if (layer.weights.size() == 1) layer.weights.push_back({{count}, std::vector<float>(count)});
  std::vector<float>& bias = layer.weights[1].values;
  for (size_t c = 0; c < bias.size(); ++c)
    bias[c] = static_cast<float>(bias[c] * affine.gain[c] + affine.shift[c]);
  pb::LayerParameter& p = layer.proto;
  if (p.has_convolution_param()) p.mutable_convolution_param()->clear_bias_term();
  if (p.has_inner_product_param()) p.mutable_inner_product_param()->clear_bias_term();
  if (p.type() == "Scale") p.mutable_scale_param()->set_bias_term(true);
}

// A BatchNorm with no product before it, which the Scale after it can then join.
DeployLayer as_scale(const DeployLayer& layer, const Affine& affine, const Shape& x) {
  const pb::LayerParameter& p = layer.proto;
  DeployLayer scale = layer.derive(p.name(), "Scale", {p.bottom(0)}, {p.top(0)});
  const int64_t channels = std::ssize(affine.gain);
  scale.weights = {{{channels}, std::vector<float>(channels, 1)}};
  absorb(scale, {1, channels}, affine);
  if (x.rank() > 1) return scale;
  scale.proto.mutable_scale_param()->set_axis(0);  // Caffe checks it even where it has no effect
  scale.proto.mutable_scale_param()->set_num_axes(0);
  for (Array& blob : scale.weights) blob.shape = {};
  return scale;
}

void choose_statistics(DeployNet& net) {
  std::vector<std::string> from_batch, never_gathered;
  std::vector<std::string> stored;
  for (DeployLayer& layer : net.layers) {
    if (layer.proto.type() != "BatchNorm") continue;
    if (uses_batch_statistics(layer.proto) && !layer.proto.has_phase() &&
        layer.weights[2].values[0] != 0) {
      layer.proto.mutable_batch_norm_param()->clear_use_global_stats();
      stored.push_back(layer.proto.name());
    } else if (uses_batch_statistics(layer.proto)) {
      from_batch.push_back(layer.proto.name());
    } else if (layer.weights[2].values[0] == 0) {
      never_gathered.push_back(layer.proto.name());
    }
  }
  const auto warn = [&](const std::vector<std::string>& names, const char* fact) {
    if (names.empty()) return;
    net.warnings.push_back(
        {Code::export_differs,
         cat("BatchNorm ", names[0],
             names.size() > 1 ? cat(" and ", names.size() - 1, " more") : "", ": ", fact)});
  };
  warn(stored,
       "the stored statistics are used, despite use_global_stats: false, so that an answer does "
       "not depend on its batch");
  warn(from_batch, "each batch's own statistics are used, so nothing is folded");
  warn(never_gathered, "the weights hold no statistics, so mean and variance count as 0");
}

}  // namespace

int fold_affine_layers(DeployNet& net) {
  choose_statistics(net);
  const Net built = net.build();
  const std::vector<int> numbers = layer_numbers(built);
  std::vector<int> host = numbers;  // for each node, the layer that now computes its top
  for (size_t i = 0; i < built.nodes.size(); ++i) {
    const Node& node = built.nodes[i];
    if (node.bottoms.empty()) continue;
    DeployLayer& layer = net.layers[numbers[i]];
    const Value& x = built.values[node.bottoms[0].id];
    const std::optional<Affine> affine = affine_of(layer, x.shape);
    if (!affine) continue;
    DeployLayer& before = net.layers[host[x.producer]];
    const bool is_output =
        built.blobs.at(x.name) == node.bottoms[0].id && std::ranges::count(net.outputs, x.name) > 0;
    const std::optional<Channels> channels = channels_of(before, x.shape);
    if (channels && x.readers == 1 && !is_output) {
      absorb(before, *channels, *affine);
      before.proto.set_top(0, layer.proto.top(0));
      host[i] = host[x.producer];
      layer.proto.Clear();
    } else if (layer.proto.type() == "BatchNorm") {
      layer = as_scale(layer, *affine, x.shape);
    }
  }
  return static_cast<int>(
      std::erase_if(net.layers, [](const DeployLayer& layer) { return !layer.proto.has_type(); }));
}

}  // namespace mini
