// The steps in which ranks meet: gradients in buckets, and then the fault flag and the statistics.
#include <algorithm>

#include "core/plan/passes.h"

namespace mini {
namespace {

// Large enough to reach a link's full speed, and small enough to start early in the backward pass.
constexpr int64_t kBucketBytes = 25 << 20;

// Every collective step updates it. That also keeps them in one order in a graph, as NCCL demands.
Operand flag(PlanBuilder& b) {
  return b.lasting(b.request.scope + "/flag", {.name = "the fault flag"}, {{1}});
}

void all_reduce(PlanBuilder& b, std::vector<Operand> operands) {
  operands.push_back(flag(b));
  b.op("all_reduce", {}, operands, {}, Access::update).collective = true;
}

}  // namespace

// Buckets follow the parameters and not the steps, so that ranks whose batches differ in shape
// still agree on them.
void add_buckets(PlanBuilder& b, const std::map<int, Operand>& gradients) {
  std::vector<Step> pass = std::exchange(b.plan.steps, {});
  std::vector<int64_t> steps_needed(b.plan.buffers.size());
  for (int64_t i = 0; i < std::ssize(pass); ++i) {
    for (const Argument& argument : pass[i].arguments)
      steps_needed[argument.operand.buffer] = i + 1;
  }
  int64_t placed = 0;
  const auto place_until = [&](int64_t end) {
    for (; placed < end; ++placed) b.plan.steps.push_back(std::move(pass[placed]));
  };
  std::vector<Operand> bucket;
  int64_t bytes = 0;
  for (auto entry = gradients.rbegin(); entry != gradients.rend();) {
    const Operand& gradient = bucket.emplace_back((entry++)->second);
    place_until(steps_needed[gradient.buffer]);
    bytes += gradient.format.bytes();
    if (bytes < kBucketBytes && entry != gradients.rend()) continue;
    all_reduce(b, std::exchange(bucket, {}));
    bytes = 0;
  }
  place_until(std::ssize(pass));
}

std::vector<Operand> add_agreement(PlanBuilder& b) {
  std::map<int, Operand> pending;
  for (const Node& layer : b.plan.nodes) {
    for (const PortSpec& port : layer.params) {
      if (port.updated) pending[port.id] = b.pending(port.id);
    }
  }
  std::vector<Operand> statistics;
  statistics.reserve(pending.size());
  for (const auto& entry : pending) statistics.push_back(entry.second);
  b.op("raise_flag", {}, {flag(b)}).collective = true;
  all_reduce(b, statistics);
  b.op("heed_flag", {flag(b)}, {}).barrier = true;
  if (!statistics.empty()) b.op("average", {}, statistics, {}, Access::update);
  return statistics;
}

}  // namespace mini
