// What a net is for, once it is trained: its losses' predictions, and the layers behind them.
#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/export/passes.h"

namespace mini {
namespace {

using Names = std::set<std::string>;

bool any_in(const auto& blobs, const Names& names) {
  return std::ranges::any_of(blobs, [&](const std::string& blob) { return names.contains(blob); });
}

class Predictions {
 public:
  explicit Predictions(const DeployNet& net) : net_(net), result_(net) {
    result_.layers.clear();
    for (size_t i = 0; i < net.layers.size(); ++i) add(i);
  }

  DeployNet take() {
    for (const std::string& blob : unread_) offer(blob);
    // A net that is judged by Accuracy alone.
    if (result_.outputs.empty()) std::ranges::for_each(scored_, [&](auto& blob) { offer(blob); });
    return std::move(result_);
  }

 private:
  void add(size_t i) {
    const LayerSpec& spec = net_.layers[i].source;
    for (const std::string& bottom : spec.bottoms) unread_.erase(bottom);
    if (spec.bottoms.empty()) data_.insert(spec.tops.begin(), spec.tops.end());
    const LayerTraits traits = spec.traits();
    if (traits.is_loss || traits.training_only || any_in(spec.bottoms, gone_)) {
      const bool predicts = !spec.bottoms.empty() && !gone_.contains(spec.bottoms[0]);
      gone_.insert(spec.tops.begin(), spec.tops.end());
      if (predicts && traits.is_loss) predict(i);
      if (predicts && traits.scores_classes && !traits.is_loss) scored_.insert(spec.bottoms[0]);
      return;
    }
    result_.layers.push_back(net_.layers[i]);
    if (!spec.bottoms.empty() || traits.learnt) unread_.insert(spec.tops.begin(), spec.tops.end());
  }

  void predict(size_t i) {
    const LayerSpec& loss = net_.layers[i].source;
    const LayerTraits traits = loss.traits();
    if (!traits.deploys_as.empty()) return activate(i, traits);
    const bool pair = loss.bottoms.size() > 1;
    const bool swapped = pair && traits.measures_distance && data_.contains(loss.bottoms[0]);
    pass_on(i, loss.bottoms[swapped ? 1 : 0]);
    for (int k = 1; k < std::min<int64_t>(traits.predictions, std::ssize(loss.bottoms)); ++k)
      pass_on(i, loss.bottoms[k]);
  }

  void activate(size_t i, const LayerTraits& traits) {
    const DeployLayer& loss = net_.layers[i];
    const std::string& scores = loss.source.bottoms[0];
    std::set<std::pair<std::string, std::string>> activations;
    for (const DeployLayer& layer : net_.layers) {
      const std::string type = layer.source.traits().deploys_as;
      if (!type.empty() && !layer.bottoms.empty()) activations.emplace(layer.bottoms[0], type);
    }
    const bool alone = activations.size() == 1;
    const bool named = loss.source.tops.size() > 1;  // SoftmaxWithLoss's second top
    const std::string top =
        named ? loss.source.tops[1] : new_name(alone ? "prob" : scores + "_prob");
    DeployLayer layer = loss.derive({top, traits.deploys_as, {scores}, {top}});
    if (traits.deploy_options != nullptr) traits.deploy_options(loss.options, layer.options);
    const auto is_same = [&](const DeployLayer& last) {  // two losses on the same scores
      return last.source.traits().is_loss && last.type == layer.type &&
             last.bottoms == layer.bottoms && last.options.str() == layer.options.str();
    };
    if (!named && !result_.layers.empty() && is_same(result_.layers.back())) return;
    result_.layers.push_back(std::move(layer));
    gone_.erase(top);
    offer(top);
  }

  // The blob as the loss saw it, even if a later layer works on it in place.
  void pass_on(size_t i, const std::string& blob) {
    const auto overwrites = [&](const DeployLayer& later) {
      return any_in(later.source.tops, {blob});
    };
    if (std::none_of(net_.layers.begin() + static_cast<std::ptrdiff_t>(i) + 1, net_.layers.end(),
                     overwrites))
      return offer(blob);
    const std::string copy = new_name(blob + "_prediction");
    result_.layers.push_back(net_.layers[i].derive({copy, "Split", {blob}, {copy}}));
    offer(copy);
  }

  std::string new_name(const std::string& stem) const {
    return result_.unused_name(net_.unused_name(stem));
  }

  void offer(const std::string& blob) {
    if (std::ranges::count(result_.outputs, blob) == 0) result_.outputs.push_back(blob);
  }

  const DeployNet& net_;
  DeployNet result_;
  Names data_, gone_, unread_, scored_;
};

void require_made(const DeployNet& net, const std::string& blob) {
  std::vector<std::string> made;
  for (const DeployLayer& layer : net.layers)
    made.insert(made.end(), layer.tops.begin(), layer.tops.end());
  if (std::ranges::count(made, blob) > 0) return;
  throw Error({.code = Code::unknown_blob,
               .message = cat("the deploy net has no blob \"", blob, '"'),
               .help = suggest(blob, made, "name a top of a layer that is not a loss or Accuracy"),
               .where = {net.file},
               .blob = blob});
}

// A blob's misspelt name would otherwise only cut the layers before it off.
void require_connected(const DeployNet& net) {
  std::vector<std::string> made;
  for (const DeployLayer& layer : net.layers) {
    const LayerSpec& spec = layer.source;
    for (int i = 0; i < std::ssize(spec.bottoms); ++i) {
      const std::string& blob = spec.bottoms[i];
      if (std::ranges::count(made, blob) > 0) continue;
      Report report{
          .code = Code::unknown_blob,
          .message = cat("there is no blob \"", blob, '"'),
          .help = suggest(blob, made, "a blob is a top of an earlier layer in the test phase"),
          .where = spec.options.where("bottom", i),
          .blob = blob};
      std::vector<LayerSpec> selected;
      for (const DeployLayer& each : net.layers) selected.push_back(each.source);
      explain_absent_blob(net.source, selected, report);
      spec.blame(report);
      throw Error(report);
    }
    made.insert(made.end(), spec.tops.begin(), spec.tops.end());
  }
}

void prune(DeployNet& net) {
  Names needed(net.outputs.begin(), net.outputs.end());
  std::vector<DeployLayer> kept;
  for (auto layer = net.layers.rbegin(); layer != net.layers.rend(); ++layer) {
    if (!any_in(layer->tops, needed)) {
      for (DeployLayer& later : kept) {
        later.follows_namesake |= later.name == layer->name && later.type == layer->type;
      }
      continue;
    }
    for (const std::string& top : layer->tops) needed.erase(top);
    needed.insert(layer->bottoms.begin(), layer->bottoms.end());
    kept.push_back(std::move(*layer));
  }
  net.layers.assign(kept.rbegin(), kept.rend());
}

}  // namespace

void keep_predictions(DeployNet& net, const std::vector<std::string>& outputs) {
  require_connected(net);
  std::set<std::string> silenced;
  for (const DeployLayer& layer : net.layers) {
    if (!layer.source.bottoms.empty())
      silenced.insert(layer.source.silenced_tops.begin(), layer.source.silenced_tops.end());
  }
  net = Predictions(net).take();
  if (!outputs.empty()) net.outputs = outputs;
  if (net.outputs.empty()) {
    throw Error(
        {.code = Code::config_invalid,
         .message = "the net computes nothing in the test phase",
         .help =
             silenced.empty()
                 ? "check its include rules, and --stage and --level"
                 : cat("a Silence layer reads its results: remove it, or export with --outputs ",
                       join({silenced.begin(), silenced.end()}, ",")),
         .where = {net.file}});
  }
  for (const std::string& blob : net.outputs) require_made(net, blob);
  std::ranges::sort(net.outputs);
  net.outputs.erase(std::unique(net.outputs.begin(), net.outputs.end()), net.outputs.end());
  prune(net);
}

}  // namespace mini
