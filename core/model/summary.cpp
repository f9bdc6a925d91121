#include "core/model/summary.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/plan/memory_report.h"

namespace mini {
namespace {

std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

}  // namespace

std::string headline(const Net& net, const Plan& plan) {
  int64_t weights = 0;
  int64_t trained = 0;
  for (const Param& param : net.params) {
    weights += param.format.shape.count();
    trained += param.learns() ? param.format.shape.count() : 0;
  }
  const bool holds_some =
      net.phase == Phase::train &&
      std::ranges::any_of(net.params, [](const Param& p) { return p.has_gradient && !p.learns(); });
  return cat(net.name, net.name.empty() ? "" : ", ", name_of(net.phase),
             " net: ", counted(std::ssize(net.nodes), "layer"), ", ", grouped(weights), " weights",
             holds_some ? cat(" of which ", grouped(trained), " are trained") : "", ", ",
             byte_size(static_cast<double>(memory_needed({{&net, &plan}}))),
             plan.recomputed == 0 ? ""
                                  : cat("; to fit, backward runs ",
                                        counted(plan.recomputed, "step"), " of forward again"));
}

std::vector<std::string> layer_table(const Net& net) {
  std::vector<std::array<std::string, 5>> rows = {{"layer", "type", "tops", "f32 size", "weights"}};
  for (const Node& node : net.nodes) {
    std::vector<std::string> tops;
    double bytes = 0;
    for (const PortSpec& top : node.tops) {
      tops.push_back(top.shape.rank() == 0 ? "scalar"
                                           : fmt::format("{}", fmt::join(top.shape.dims(), "x")));
      bytes += 4 * static_cast<double>(top.shape.count());
    }
    int64_t weights = 0;
    for (const PortSpec& param : node.params) weights += param.shape.count();
    rows.push_back({node.spec.name, node.spec.type, join(tops),
                    node.aliases() ? "" : byte_size(bytes), weights > 0 ? grouped(weights) : ""});
  }
  std::array<size_t, 5> widths = {};
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const auto& r : rows) {
    const std::string line =
        fmt::format("  {:{}}  {:{}}  {:{}}  {:>{}}  {:>{}}", r[0], widths[0], r[1], widths[1], r[2],
                    widths[2], r[3], widths[3], r[4], widths[4]);
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

void log_summary(const Net& net, const Plan& plan) {
  constexpr size_t kMostRows = 24;
  log_info(headline(net, plan));
  if (net.nodes.size() > kMostRows) return;
  for (const std::string& line : layer_table(net)) log_info(line);
}

std::vector<std::string> output_lines(const Net& net, const std::vector<Array>& outputs) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& value = net.values[net.outputs[i]];
    const float weight = value.loss_weight;
    for (const float x : outputs[i].values) {
      lines.push_back(cat(value.name, " = ", x,
                          weight == 0 ? "" : cat(" (* ", weight, " = ", weight * x, " loss)")));
    }
  }
  return lines;
}

}  // namespace mini
