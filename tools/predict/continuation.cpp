#include "tools/predict/continuation.h"

#include <algorithm>
#include <numeric>

#include "core/base/text.h"
#include "core/export/passes.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

constexpr const char* kGiveLanguageModel =
    "give a net from ids [batch, tokens] to scores [batch, tokens, words], as in models/gpt2";

}  // namespace

Continuation::Continuation(const Request& request) {
  DeployNet deploy = DeployNet::from(request.net, request.state, request.weights);
  keep_predictions(deploy, {});
  std::map<std::string, Shape> shapes;
  std::optional<int64_t> window;
  for (const DeployLayer& layer : deploy.layers) {  // so that no dataset need be at hand
    if (!layer.options.has("token_data_param") || layer.tops.empty()) continue;
    window = layer.options.child("token_data_param").integer("window");
    shapes[layer.tops[0]] = {1, 1};
  }
  replace_data_layers(deploy, shapes, false);
  const Net net = deploy.build();
  if (net.inputs().size() != 1 || deploy.outputs.size() != 1 ||
      net.values[net.inputs()[0]].shape.rank() != 2 ||
      net.values[net.value_named(deploy.outputs[0])].shape.rank() != 3)
    usage_error("the net is no language model", kGiveLanguageModel);
  input_ = net.input_names()[0];
  output_ = deploy.outputs[0];
  gives_probabilities_ =
      net.nodes[net.values[net.value_named(output_)].producer].spec.traits().gives_probabilities;

  context_ = std::max<int64_t>(
      std::min(request.length, request.context.value_or(window.value_or(INT64_MAX))), 2);
  for (const Node& node : net.nodes) {
    if (node.most_tokens > 0 && request.context > node.most_tokens)
      usage_error(cat("--context is ", *request.context, ", and layer ", node.spec.name, " has ",
                      node.most_tokens, " positions"),
                  "give at most that");
    if (node.most_tokens > 0) context_ = std::min(context_, node.most_tokens);
  }
  model_.emplace(deploy.prototxt(),
                 NetRequest{.input_shapes = {{input_, {1, 1}}}, .cache_size = context_},
                 request.weights, request.settings);
  model_->loading().require_complete("give the weights that were trained with this net");
  model_->start();
  require_causal();
}

// Only Attention and Embed know of the cache, so another layer that mixes tokens would miss some.
void Continuation::require_causal() {
  const std::vector<float> together = run(0, {0, 1});
  run(0, {0});
  const std::vector<float> in_turn = run(1, {1});
  double gap = 0;
  double size = 0;
  const auto [low, high] = std::ranges::minmax(together);
  for (size_t i = 0; i < together.size(); ++i) {
    gap = std::max<double>(gap, std::abs(together[i] - in_turn[i]));
    size = std::max<double>({size, high - low, std::abs(together[i])});
  }
  if (gap > (model_->device_state().settings().precision == Precision::fp32 ? 1e-3 : 5e-2) * size)
    usage_error("the net gives other scores for two tokens in turn than for both at once",
                "let only causal Attention mix the tokens, and only Embed tell their positions");
}

std::vector<float> Continuation::run(int64_t past, const std::vector<float>& tokens) {
  model_->runner().continue_after(past);
  const Array all =
      std::move(model_->evaluate({{input_, {{1, std::ssize(tokens)}, tokens}}}).at(output_));
  if (all.shape[1] != std::ssize(tokens))
    usage_error("the net is no language model", kGiveLanguageModel);
  std::vector<float> last(all.values.end() - all.shape[2], all.values.end());
  if (gives_probabilities_) {
    for (float& score : last) score = std::log(std::max(score, 1e-38F));
  }
  return last;
}

// Once the context is full, the cache is made again from its later half.
std::vector<float> Continuation::scores_after(const std::vector<float>& tokens) {
  const int64_t past = std::ssize(seen_);
  seen_.insert(seen_.end(), tokens.begin(), tokens.end());
  if (std::ssize(seen_) <= context_) return run(past, tokens);
  seen_.erase(seen_.begin(), seen_.end() - (past == 0 ? context_ : ceil_div(context_, 2)));
  return run(0, seen_);
}

int64_t draw_token(const std::vector<float>& scores, double temperature, double top_p,
                   float uniform) {
  const auto best = std::ranges::max_element(scores);
  if (temperature == 0) return best - scores.begin();
  std::vector<double> shares;
  for (const float score : scores) shares.push_back(std::exp((score - *best) / temperature));
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  if (top_p < 1)
    std::ranges::stable_sort(order, std::greater(), [&](int64_t id) { return scores[id]; });

  const double enough = top_p * std::accumulate(shares.begin(), shares.end(), 0.0);
  std::vector<double> sums = {shares[order[0]]};
  while (sums.size() < order.size() && sums.back() < enough)
    sums.push_back(sums.back() + shares[order[sums.size()]]);
  return order[std::upper_bound(sums.begin(), sums.end() - 1, uniform * sums.back()) -
               sums.begin()];
}

}  // namespace mini
