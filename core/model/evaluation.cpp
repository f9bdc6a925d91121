#include "core/model/evaluation.h"

#include "core/base/text.h"

namespace mini {

std::optional<TestSize> TestSize::whole_set(const Net& net) {
  std::set<std::pair<int64_t, int64_t>> sizes;
  for (const Node& node : net.nodes) {
    if (node.source) sizes.emplace(node.source->size(), node.batch_size);
  }
  if (sizes.size() != 1) return std::nullopt;
  const auto [records, batch_size] = *sizes.begin();
  return TestSize{ceil_div(records, batch_size), records};
}

std::vector<std::string> TestSize::shortfalls(const Net& net) const {
  std::vector<std::string> lines;
  for (const Node& node : net.nodes) {
    if (records || !node.source || batches * node.batch_size == node.source->size()) continue;
    lines.push_back(cat("A test reads ", counted(batches * node.batch_size, "record"), " of ",
                        node.source->name(), ", which has ", node.source->size()));
  }
  return lines;
}

// An output can have other shapes in other batches, so each element has a weight of its own.
std::optional<std::vector<Array>> mean_outputs(BatchRunner& runner, const Net& net, int64_t first,
                                               const TestSize& size,
                                               const std::function<bool()>& after_batch) {
  Ranks& ranks = runner.executor().device_state().ranks();
  std::vector<Array> means;
  size_t elements = 0;
  for (const int id : net.outputs)
    elements += means.emplace_back(Array::zeros(net.values[id].shape)).values.size();
  std::vector<double> totals(2 * elements + 1);  // pairs of a sum and its weight, then who gave up

  ranks.together([&] {
    if (runner.batch() != ranks.turn().share(first)) runner.seek(ranks.turn().share(first));
    while (runner.batch() < ranks.turn().share(first + size.batches) && totals.back() == 0) {
      const auto rows = static_cast<double>(runner.inputs().rows(runner.batch()));
      runner.run();
      runner.drain();
      double* total = totals.data();
      for (size_t k = 0; k < means.size(); total += 2 * means[k++].values.size()) {
        const std::vector<float> values = runner.value(net.outputs[k]).values;
        for (size_t i = 0; i < std::min(values.size(), means[k].values.size()); ++i) {
          total[2 * i] += rows * values[i];
          total[2 * i + 1] += rows;
        }
      }
      if (!after_batch()) totals.back() = 1;
    }
  });
  ranks.sum(totals);
  if (totals.back() != 0) return std::nullopt;

  const double* total = totals.data();
  for (Array& mean : means) {
    for (float& x : mean.values) {
      x = total[1] > 0 ? static_cast<float>(total[0] / total[1]) : 0;
      total += 2;
    }
  }
  return means;
}

}  // namespace mini
