// Lowers each layer's forward: its validators, the conversions it needs, and its own step.
#include <algorithm>

#include "core/base/text.h"
#include "core/data/source.h"
#include "core/plan/passes.h"

namespace mini {
namespace {

// The ring holds at least so many losses, whose mean tells whether training makes progress.
constexpr int64_t kLeastLosses = 64;

class Forward {
 public:
  explicit Forward(PlanBuilder& builder) : b_(builder), values_(builder.net.values.size()) {}

  void add(const Node& node, Type type) {
    for (const PortSpec& bottom : node.bottoms) {
      for (const Contract& contract : bottom.contracts) validate(values_[bottom.id], contract);
    }
    if (node.is_input) {
      for (const PortSpec& top : node.tops) {
        const std::string key = cat(b_.request.scope, "/input/", top.id, b_.request.shapes_suffix);
        b_.plan.inputs[top.id] = values_[top.id] = b_.lasting(key, b_.value(top.id), {top.shape});
      }
    } else if (node.aliases()) {
      // Whoever reads the top under its own shape gets it through fetch().
      for (const PortSpec& top : node.tops)
        values_[top.id] = values_[node.bottoms[top.alias_of].id];
    } else if (!node.tops.empty()) {
      add_step(node, type);
    }
    if (node.number == b_.request.judge) add_verdicts(node);
    for (const PortSpec& top : node.tops) finish(top.id);
  }

 private:
  void add_verdicts(const Node& node) {
    const Operand scores = b_.bound[b_.node].at({Role::bottom, 0});
    const Operand labels = b_.bound[b_.node].at({Role::bottom, 1});
    b_.plan.verdicts =
        b_.keep(b_.buffer({.name = "the answers"}, {{labels.format.shape.count(), 3}}));
    b_.op("judge", {scores, labels}, {b_.plan.verdicts}, node.bottoms[1].contracts[0].domain);
  }

  void validate(const Operand& operand, const Contract& contract) {
    b_.op("validate", {operand}, {}, contract.domain).contract = contract;
  }

  // A built-in elementwise layer may as well work on the rows that a product has given it, and then
  // fuses with the products and the norms around it.
  std::optional<Shape> matrix_for(const Node& node) const {
    const auto is_free = [&](const PortSpec& port) {
      return port.layout == PortSpec::LayoutRule::any && port.seen == node.tops[0].seen;
    };
    if (!node.formulas || !node.type->built_in || !node.scratch.empty() ||
        node.tops[0].seen.rank() < 3 || !std::ranges::all_of(node.bottoms, is_free) ||
        !std::ranges::all_of(node.tops, is_free))
      return std::nullopt;
    for (const PortSpec& bottom : node.bottoms) {
      const Shape& stored = values_[bottom.id].format.shape;
      if (stored.rank() == 2 && stored[1] == bottom.seen[bottom.seen.rank() - 1]) return stored;
    }
    return std::nullopt;
  }

  void add_step(const Node& node, Type type) {
    const std::optional<Shape> matrix = matrix_for(node);
    const auto leads = [](const PortSpec& port) {
      return port.layout == PortSpec::LayoutRule::any;
    };
    const auto leader = std::find_if(node.bottoms.begin(), node.bottoms.end(), leads);
    const bool follows = leader != node.bottoms.end() &&
                         keeps_channels(values_[leader->id].format.shape, leader->seen);
    const Layout free_layout = follows ? values_[leader->id].format.layout : Layout::plain;
    const auto format = [&](const PortSpec& port) {
      if (matrix && leads(port)) return Format{*matrix, port.any_type ? type : port.type};
      const bool last = port.layout == PortSpec::LayoutRule::channels_last;
      return Format{port.seen, port.any_type ? type : port.type,
                    leads(port) ? free_layout
                    : last      ? Layout::channels_last
                                : Layout::plain};
    };

    // With no top to narrow, as in a loss, rounding a bottom would lose digits and save nothing.
    const bool as_given =
        node.type->built_in && std::ranges::none_of(node.tops, &PortSpec::any_type);
    const auto bottom = [&](const PortSpec& port, int /*i*/) {
      Format wanted = format(port);
      if (as_given && port.any_type) wanted.type = values_[port.id].format.type;
      return b_.fetch(values_[port.id], wanted);
    };

    std::vector<Argument> all;
    const auto bind = [&](const std::deque<PortSpec>& ports, Role role, Access access,
                          auto operand) {
      for (int i = 0; i < std::ssize(ports); ++i)
        all.push_back({{role, i}, operand(ports[i], i), access});
    };
    bind(node.bottoms, Role::bottom, Access::read, bottom);
    bind(node.params, Role::param, Access::read, [&](const PortSpec& p, int) {
      return p.updated ? b_.pending(p.id) : b_.fetch(b_.weights(p.id), format(p));
    });
    bind(node.tops, Role::top, Access::write, [&](const PortSpec& p, int) {
      return values_[p.id] = b_.buffer(b_.value(p.id), format(p));
    });
    bind(node.scratch, Role::scratch, Access::write, [&](const PortSpec& p, int i) {
      const Content content{.name = cat(node.spec.name, ".scratch", i)};
      return p.carried   ? b_.carried(node, i, true)
             : p.lasting ? b_.lasting(cat(b_.request.scope, "/cache/", node.number, '/', i),
                                      content, format(p))
                         : b_.buffer(content, format(p));
    });
    for (Argument& argument : all) {
      const PortSpec& port = node.port(argument.slot);
      if (port.updated || port.carried || port.lasting) argument.access = Access::update;
    }
    if (node.source) {
      const Format rows{{kBatchSlots, node.batch_size, node.source->row_bytes()}, Type::u8};
      const Operand batch =
          b_.lasting(cat(b_.request.scope, "/batch/", node.number, b_.request.shapes_suffix),
                     {.name = node.spec.name + ".batch"}, rows);
      all.push_back({{Role::batch, 0}, b_.plan.batches[node.number] = batch});
    }

    std::set<Slot> of_backward;
    for (const Stage& stage : node.stages)
      of_backward.insert(stage.writes.begin(), stage.writes.end());
    Step step{.node = b_.node};
    for (const Argument& argument : all) {
      b_.bound[b_.node][argument.slot] = argument.operand;
      if (!of_backward.contains(argument.slot)) step.arguments.push_back(argument);
    }
    b_.add(std::move(step));
  }

  void finish(int id) {
    const Value& value = b_.net.values[id];
    const Operand& operand = values_[id];
    const std::vector<int>& kept = b_.request.kept_values;
    const bool output = value.readers == 0;
    if (output || value.loss_weight != 0) validate(operand, Contract{});
    if (output || std::find(kept.begin(), kept.end(), id) != kept.end())
      b_.plan.values[id] = b_.keep(operand);
    if (value.loss_weight != 0) {
      b_.op(has_loss_ ? "add_loss" : "set_loss", {operand}, {b_.plan.losses}, value.loss_weight,
            Access::update);
      has_loss_ = true;
    }
  }

  PlanBuilder& b_;
  std::vector<Operand> values_;
  bool has_loss_ = false;
};

}  // namespace

void add_forward(PlanBuilder& b, const std::vector<Type>& types) {
  const std::optional<UpdateRule>& update = b.request.update;
  const int64_t remembered =
      update ? std::max(update->iter_size * update->average_loss, kLeastLosses) : 1;
  b.plan.losses = b.lasting(b.request.scope + "/losses", {.name = "the loss"}, {{remembered}});
  b.bound.resize(b.plan.nodes.size());
  b.pass = Pass::forward;
  b.copy_state("open_state", update ? update->iter_size : 1);
  Forward forward(b);
  for (b.node = 0; b.node < std::ssize(b.plan.nodes); ++b.node)
    forward.add(b.plan.nodes[b.node], types[b.node]);
}

}  // namespace mini
