#include "core/health/probe.h"

#include <algorithm>
#include <utility>

namespace mini::health {
namespace {

constexpr int64_t kWeightsKept = 4096;  // of each parameter

Tensor part_of(const Tensor& whole, int64_t first, int64_t count) {
  return {static_cast<std::byte*>(whole.raw()) + first * size_of(whole.type()),
          {{count}, whole.type()},
          whole.device(),
          whole.reporter()};
}

}  // namespace

Probe::Probe(BatchRunner& runner)
    : runner_(runner),
      sums_(runner.executor().device_state().device().allocate(3 * std::ssize(runner.net().values) *
                                                               int64_t{sizeof(Sums)})),
      old_weights_(runner.executor().device_state().device().allocate(
          std::max<int64_t>(std::ssize(runner.net().params), 1) * kWeightsKept *
          int64_t{sizeof(float)})) {}

void Probe::measure(Kind kind, int value, const Tensor& a, const Tensor& b, Edges edges) {
  const Tensor result(sums_.get() + measures_.size() * sizeof(Sums), {{sizeof(Sums)}, Type::u8},
                      a.device(), a.reporter());
  runner_.executor().run_op("vitals", {a, b}, {result}, edges);
  measures_.push_back({kind, value});
}

// Each sample is compared with the next.
void Probe::measure_output(int value, const Operand& operand) {
  const Net& net = runner_.net();
  const Shape& shape = net.values[value].shape;
  const auto& tops = net.nodes[net.values[value].producer].tops;
  Edges edges;
  if (const auto bounds = std::ranges::find(tops, value, &PortSpec::id)->bounds) {
    const auto [low, high] = *bounds;
    const float rim = is_finite(high) ? (high - low) / 100 : 0;
    edges = {low + rim, high - rim};
  }
  const Tensor all = runner_.executor().tensor(operand);
  const int64_t row = shape[0] > 1 ? shape.count(1) : 0;
  measure(row > 0 ? Kind::output : Kind::lone_output, value, part_of(all, 0, all.count() - row),
          part_of(all, row, all.count() - row), edges);
}

void Probe::each_weight(const Step& update,
                        const std::function<void(int, const Tensor&, const Tensor&)>& act) {
  for (const Argument& argument : update.arguments) {
    const Content& content = runner_.plan().buffers[argument.operand.buffer].content;
    if (content.kind != Content::Kind::param || !value_of_param_.contains(content.id)) continue;
    const Tensor all = runner_.executor().tensor(argument.operand);
    const Tensor head = part_of(all, 0, std::min(all.count(), kWeightsKept));
    act(value_of_param_[content.id], head,
        {old_weights_.get() + content.id * kWeightsKept * sizeof(float), head.format(),
         head.device(), head.reporter()});
  }
}

void Probe::before(int step) {
  if (step == 0) {
    measures_.clear();
    with_output_.clear();
    with_gradient_.clear();
    group_layers();
  }
  const Step& at = runner_.plan().steps[step];
  if (at.op == nullptr || at.name != "update") return;
  each_weight(at, [&](int /*value*/, const Tensor& now, const Tensor& old) {
    runner_.executor().device_state().device().copy(old.raw(), now.raw(), now.format().bytes());
  });
}

void Probe::after(int step) {
  const Step& at = runner_.plan().steps[step];
  if (at.op != nullptr && at.name == "update")
    each_weight(at, [&](int value, const Tensor& now, const Tensor& old) {
      measure(Kind::weight, value, old, now);
    });
  if (at.pass == Pass::update) return;
  for (const Argument& argument : at.arguments) {
    const Content& content = runner_.plan().buffers[argument.operand.buffer].content;
    if (argument.access == Access::read || !argument.wanted || !content.is_value()) continue;
    const int value = stands_for_[content.id];
    if (value < 0) continue;
    if (!content.is_diff() && value == content.id && with_output_.insert(value).second)
      measure_output(value, argument.operand);
    if (content.is_diff() && with_gradient_.insert(value).second) {
      const Tensor gradient = runner_.executor().tensor(argument.operand);
      measure(Kind::gradient, value, gradient, gradient);
    }
  }
}

// A top that is fused away goes with the next one that is stored.
void Probe::group_layers() {
  const Net& net = runner_.net();
  const Plan& plan = runner_.plan();
  std::vector<bool> stored(net.values.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.last >= 0 && buffer.content.kind == Content::Kind::value)
      stored[buffer.content.id] = true;
  }

  stands_for_.assign(net.values.size(), -1);
  std::vector<int> next(net.values.size(), -1);
  for (auto node = net.nodes.rbegin(); node != net.nodes.rend(); ++node) {
    if (node->tops.empty() || node->is_input || node->tops[0].shape.rank() == 0) continue;
    const int top = node->tops[0].id;
    const int value = stored[top] ? top : next[top];
    for (const PortSpec& bottom : node->bottoms) next[bottom.id] = value;
    if (value < 0 || node->aliases()) continue;

    stands_for_[top] = value;
    Vitals& vitals = named_[value];
    vitals.name = top == value ? node->spec.name : node->spec.name + '+' + vitals.name;
    if (top == value || node->tops[0].bounds) vitals.node = node->number;
    const auto learnt = std::ranges::find_if(
        node->params, [&](const PortSpec& port) { return net.params[port.id].learns(); });
    if (learnt == node->params.end()) continue;
    std::erase_if(value_of_param_, [&](const auto& entry) { return entry.second == value; });
    value_of_param_[learnt->id] = value;
  }
}

std::map<int, Vitals> Probe::take() {
  const std::vector<Measure> measures = std::exchange(measures_, {});
  std::vector<Sums> all(measures.size());
  if (!all.empty())
    runner_.executor().device_state().device().copy(all.data(), sums_.get(),
                                                    std::ssize(all) * int64_t{sizeof(Sums)});
  std::map<int, Vitals> layers = std::exchange(named_, {});
  for (size_t i = 0; i < all.size(); ++i) {
    const double count = std::max(all[i].count, 1.0);
    const double size = std::sqrt(all[i].squares / count);
    const double gap = std::sqrt(all[i].squared_gaps / count);
    Vitals& vitals = layers[measures[i].value];
    if (measures[i].kind == Kind::gradient) {
      vitals.gradient = size / runner_.loss_scale();
    } else if (measures[i].kind == Kind::weight) {
      vitals.weight = size;
      vitals.update = gap;
    } else {
      vitals.mean = all[i].sum / count;
      vitals.size = size;
      vitals.saturated = all[i].saturated / count;
      vitals.spread = measures[i].kind == Kind::output ? gap / std::sqrt(2.0)
                      : count > 1
                          ? std::sqrt(std::max(size * size - vitals.mean * vitals.mean, 0.0))
                          : size;
    }
  }
  return layers;
}

}  // namespace mini::health
