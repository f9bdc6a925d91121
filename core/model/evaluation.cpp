#include "core/model/evaluation.h"

#include <numeric>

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

TestResult::TestResult(const Net& of_net) : net(&of_net), scorecard(of_net) {
  for (const int id : net->outputs) means.push_back(Array::zeros(net->values[id].shape));
}

std::vector<Metric> TestResult::numbers() const {
  std::vector<Metric> all;
  for (size_t k = 0; k < means.size(); ++k) {
    const Value& output = net->values[net->outputs[k]];
    if (means[k].values.size() == 1)
      all.push_back({output.name, means[k].values[0], output.loss_weight > 0});
  }
  for (Metric& metric : scorecard.metrics()) all.push_back(std::move(metric));
  return all;
}

double TestResult::total_loss() const {
  double loss = 0;
  for (size_t k = 0; k < means.size(); ++k) {
    loss += net->values[net->outputs[k]].loss_weight *
            std::accumulate(means[k].values.begin(), means[k].values.end(), 0.0);
  }
  return loss;
}

// An output can have other shapes in other batches, so each element has a weight of its own.
std::optional<TestResult> run_test(BatchRunner& runner, const Net& net, int64_t first,
                                   const TestSize& size,
                                   const std::function<bool(const Scorecard&)>& after_batch) {
  Ranks& ranks = runner.executor().device_state().ranks();
  TestResult result(net);
  std::vector<Array>& means = result.means;
  size_t elements = 0;
  for (const Array& mean : means) elements += mean.values.size();
  std::vector<double> totals(2 * elements + 1);  // pairs of a sum and its weight, then who gave up

  ranks.together([&] {
    if (runner.batch() != ranks.turn().share(first)) runner.seek(ranks.turn().share(first));
    while (runner.batch() < ranks.turn().share(first + size.batches) && totals.back() == 0) {
      if (!runner.inputs().has(runner.batch())) {
        if (runner.batch() > ranks.turn().share(first)) break;
        throw Error({.code = Code::usage,
                     .message = "the test data has no batch",
                     .help = "give data that can be read again for each test"});
      }
      runner.run();
      runner.drain();
      const auto rows = static_cast<double>(runner.inputs().rows(runner.batch() - 1));
      double* total = totals.data();
      for (size_t k = 0; k < means.size(); total += 2 * means[k++].values.size()) {
        const std::vector<float> values = runner.value(net.outputs[k]).values;
        for (size_t i = 0; i < std::min(values.size(), means[k].values.size()); ++i) {
          total[2 * i] += rows * values[i];
          total[2 * i + 1] += rows;
        }
      }
      result.scorecard.add(runner);
      if (!after_batch(result.scorecard)) totals.back() = 1;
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
  result.scorecard.finish(ranks);
  return result;
}

}  // namespace mini
