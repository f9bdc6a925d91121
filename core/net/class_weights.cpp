#include "core/net/class_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "core/data/record_order.h"
#include "core/data/source.h"

namespace mini {
namespace {

constexpr int64_t kMostRecords = 1 << 16;
constexpr int64_t kMostMasks = 1 << 10;

std::vector<double> count_labels(const Net& net, const PortSpec& port, const Options& o,
                                 int64_t classes) {
  int value = port.id;
  bool soft = !port.contracts.at(0).domain.whole;
  const auto producer = [&]() -> const Node& {
    return net.nodes[net.values[value = net.behind_aliases(value)].producer];
  };
  while (producer().spec.traits().blends_samples) {
    const PortSpec& unblended = producer().bottoms[1];
    soft &= unblended.contracts.empty();
    value = unblended.id;
  }
  const Node& data = producer();
  const auto top = std::ranges::find(data.tops, value, &PortSpec::id);
  if (!data.source) {
    o.refuse("class_balance",
             cat("the labels come from layer ", data.spec.name, ", which has no dataset to count"),
             "give a class_weight for each class instead");
  }

  const Source& source = *data.source;
  const int64_t records = source.within_reach();
  const int64_t sample = std::min(records, top->shape.count(1) > 1 ? kMostMasks : kMostRecords);
  const RecordOrder order{.shuffle = sample < records};
  const float ignored = o.has("ignore_label") ? static_cast<float>(o.integer("ignore_label")) : -1;
  std::vector<double> counts(classes);
  for (int64_t k = 0; k < sample; ++k) {
    try {
      const Array labels =
          source.top(order.record(k, records), static_cast<int>(top - data.tops.begin()));
      for (int64_t i = 0; i < std::ssize(labels.values); ++i) {
        const float label = labels.values[i];
        if (soft) {
          counts[i * classes / std::ssize(labels.values)] += label >= 0 && label <= 1 ? label : 0;
        } else if (label >= 0 && label < static_cast<float>(classes) && label != ignored) {
          ++counts[static_cast<size_t>(label)];
        }
      }
    } catch (const Error&) {  // the run meets it in its turn
    }
  }
  return counts;
}

}  // namespace

std::vector<float> class_weights(Node& node, const Options& o, int64_t classes) {
  std::vector<float> weights = o.reals("class_weight");
  const float power = o.real("class_balance");
  if (!weights.empty() && power != 0)
    o.refuse("class_balance", "both class_weight and class_balance are set", "keep one");
  if (!weights.empty() && std::ssize(weights) != classes) {
    o.refuse("class_weight",
             cat("class_weight has ", counted(std::ssize(weights), "number"),
                 ", and the scores have ", classes, " classes"),
             "give one for each class");
  }
  for (const float weight : weights) {
    if (weight < 0 || !is_finite(weight))
      o.refuse("class_weight", cat("a class_weight is ", weight), "set it to 0 or more");
  }
  if (power < 0 || power > 1) {
    o.refuse("class_balance", cat("class_balance is ", power),
             "set it between 0 and 1, at which every class counts the same");
  }
  if (power == 0) return weights;

  std::vector<double>& counts = node.label_counts;
  if (counts.empty()) counts = count_labels(*node.net, node.bottoms[1], o, classes);
  const double all = std::accumulate(counts.begin(), counts.end(), 0.0);
  const auto present =
      static_cast<double>(std::ranges::count_if(counts, [](double count) { return count > 0; }));
  double rarest = all;  // which also stands for a class that was not met
  for (const double count : counts) rarest = count > 0 ? std::min(rarest, count) : rarest;
  for (const double count : counts) {
    weights.push_back(
        all == 0 ? 1
                 : static_cast<float>(std::pow(all / present / std::max(count, rarest), power)));
  }
  return weights;
}

}  // namespace mini
