#include "core/health/columns.h"

#include <algorithm>

#include "core/data/record_order.h"

namespace mini::health {
namespace {

std::optional<Column> column_of(const Net& net, int value) {
  const Node& node = net.nodes[net.values[value].producer];
  if (!node.source) return std::nullopt;
  return Column{&node, static_cast<int>(std::ranges::find(node.tops, value, &PortSpec::id) -
                                        node.tops.begin())};
}

void add_once(std::vector<Column>& columns, const Column& column) {
  const auto same = [&](const Column& c) { return c.data == column.data && c.top == column.top; };
  if (std::ranges::none_of(columns, same)) columns.push_back(column);
}

}  // namespace

std::vector<Column> inputs_of(const Net& net) {
  std::vector<Column> columns;
  std::vector<int> origin(net.values.size(), -1);  // by way of first bottoms, and of no weights
  for (const Node& node : net.nodes) {
    const int from = node.bottoms.empty() ? -1 : origin[node.bottoms[0].id];
    if (from >= 0 && !node.params.empty()) add_once(columns, *column_of(net, from));
    for (const PortSpec& top : node.tops)
      origin[top.id] = node.source ? top.id : node.params.empty() ? from : -1;
  }
  return columns;
}

std::vector<Column> targets_of(const Net& net) {
  const std::vector<Column> inputs = inputs_of(net);
  std::vector<Column> columns;
  for (const Node& node : net.nodes) {
    if (!node.is_loss && !node.spec.traits().scores_classes) continue;
    for (const PortSpec& bottom : node.bottoms) {
      std::optional<Column> column = column_of(net, net.behind_aliases(bottom.id));
      const auto same = [&](const Column& c) {
        return c.data == column->data && c.top == column->top;
      };
      if (!column || std::ranges::any_of(inputs, same)) continue;
      column->judge = &node;
      column->contract = bottom.contracts.empty() ? nullptr : bottom.contracts.data();
      add_once(columns, *column);
      break;  // a further one holds weights, or a matrix
    }
  }
  return columns;
}

Budget::Budget(double seconds, bool exact)
    : end_(std::chrono::steady_clock::now() +
           std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000))),
      exact_(exact) {}

Budget Budget::share(double of_what_is_left) const {
  return {of_what_is_left *
              std::chrono::duration<double>(end_ - std::chrono::steady_clock::now()).count(),
          exact_};
}

int64_t Budget::walk(const Source& source, int64_t most,
                     const std::function<bool(int64_t)>& visit) const {
  const RecordOrder order{.shuffle = !exact_};
  const int64_t size = exact_ ? source.size() : source.within_reach();
  int64_t shown = 0;
  for (int64_t k = 0; k < (exact_ ? size : std::min(most, size)) && !is_spent(); ++k) {
    try {
      const bool go_on = visit(order.record(k, size));
      ++shown;
      if (!go_on) break;
    } catch (const Error&) {  // the run meets it in its turn
    }
  }
  return shown;
}

std::string name_in_key(const std::string& key) {
  constexpr size_t kLeastDigits = 8;
  const size_t digits = key.find_first_not_of("0123456789");
  const bool numbered = digits != std::string::npos && digits >= kLeastDigits && key[digits] == '_';
  std::string name = key.substr(numbered ? digits + 1 : 0);
  name.erase(0, name.rfind('/') + 1);
  return name.substr(0, name.find(':') == std::string::npos ? name.rfind('.') : name.size());
}

}  // namespace mini::health
