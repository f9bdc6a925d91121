// Makes one step of a product and a loss that alone reads its scores, so that those never exist
// whole. The step works out the gradients too, while it has each chunk. Backward only scales them.
#include "core/plan/chunking.h"

#include <algorithm>
#include <bit>

#include "core/formula/primitives.h"
#include "core/plan/passes.h"

namespace mini {
namespace {

// Each chunk reads and writes the whole gradient of the weights, so it must have many rows.
constexpr int64_t kLeastRows = 1024;
constexpr int64_t kMostScores = 1 << 28;
constexpr int64_t kLeastClasses = 1024;

Operand wanted(const Step& step, Slot slot) {
  const auto found = std::ranges::find(step.arguments, slot, &Argument::slot);
  return found != step.arguments.end() && found->wanted ? found->operand : Operand{};
}

class Chunker {
 public:
  Chunker(PlanBuilder& builder, int loss_node) : b_(builder), loss_node_(loss_node) {}

  void run() {
    if (!find_steps()) return;
    const std::vector<Step> steps = std::exchange(b_.plan.steps, {});
    for (int i = 0; i < std::ssize(steps); ++i) {
      b_.pass = steps[i].pass;
      b_.node = steps[i].node;
      if (i == at_[kLoss]) add_forward(steps);
      if (i == at_[kProductBack]) add_backward(steps);
      if (std::ranges::count(at_, i) == 0) b_.plan.steps.push_back(steps[i]);
    }
  }

 private:
  enum Place : uint8_t { kProduct, kLoss, kLossBack, kProductBack };

  // The steps that touch it, if they are all these layers' own and nobody else wants it.
  std::vector<int> users(const Operand& operand) const {
    std::vector<int> all;
    const auto holds = [&](const Argument& a) { return a.operand.buffer == operand.buffer; };
    for (int i = 0; i < std::ssize(b_.plan.steps); ++i) {
      const Step& step = b_.plan.steps[i];
      if (std::ranges::none_of(step.arguments, holds)) continue;
      if (b_.plan.buffers[operand.buffer].kept || step.op != nullptr || step.formula ||
          b_.request.unfused.contains(step.node) ||
          (step.node != loss_node_ && step.node != product_node_))
        return {};
      all.push_back(i);
    }
    return all;
  }

  bool find_steps() {
    const Operand scores = b_.bound[loss_node_].at({Role::bottom, 0});
    product_node_ = b_.plan.buffers[scores.buffer].writer;
    if (product_node_ < 0 || b_.plan.nodes[product_node_].outputs_axis < 0) return false;
    const Shape& x = b_.bound[product_node_].at({Role::bottom, 0}).format.shape;
    const Shape& seen = scores.format.shape;
    const int64_t rows = std::min(8 * x[1], kMostScores / seen[1]);
    chunk_ =
        std::max<int64_t>(kLeastRows, static_cast<int64_t>(std::bit_ceil<uint64_t>(rows / 2 + 1)));
    if (seen[0] != x[0] || seen[2] != 1 || seen[1] < kLeastClasses || x[0] < 2 * chunk_)
      return false;

    const std::vector<int> forward = users(scores);
    if (forward.size() < 2) return false;
    at_ = {forward[0], forward[1], -1, -1};
    if (forward.size() == 2) return true;
    const std::vector<int> back = users(wanted(b_.plan.steps[forward[2]], {Role::bottom_diff, 0}));
    if (back.size() != 2) return false;
    at_ = {forward[0], forward[1], back[0], back[1]};
    return true;
  }

  Operand fresh(const Shape& shape, Type type = Type::f32) {
    return b_.buffer({.name = "an intermediate value"}, {shape, type});
  }

  Operand padded_copy(const Operand& matrix, const Shape& from, const Shape& to, Type type) {
    if (from == to) return b_.fetch(matrix, {from, type});
    return b_.computed({.name = "an intermediate value"}, {to, type}, {matrix},
                       [=](const std::vector<Term>& x) { return resized(x[0], from, to, type); });
  }

  void add_forward(const std::vector<Step>& steps) {
    const Step& product = steps[at_[kProduct]];
    const Operand x = wanted(product, {Role::bottom, 0});
    const Operand weights = wanted(product, {Role::param, 0});
    const Type type = x.format.type;
    const int axis = b_.plan.nodes[product_node_].outputs_axis;
    const int64_t rows = x.format.shape[0];
    const int64_t classes = weights.format.shape[axis];
    const int64_t pitch = aligned_length(classes);
    const Shape wide = weights.format.shape.with(axis, pitch);

    Step step{.name = "in chunks",
              .node = loss_node_,
              .op = find_op("loss_in_chunks"),
              .constants = Chunking{b_.plan.nodes[loss_node_].in_chunks, classes, axis == 0},
              .layers = {product_node_, loss_node_}};
    const auto reads = [&](Slot slot, const Operand& from) {
      step.arguments.push_back({slot, from});
    };
    const auto writes = [&](Slot slot, const Operand& to) {
      step.arguments.push_back({slot, to, Access::write});
      return to;
    };
    reads({Role::bottom, 0}, x);
    reads({Role::bottom, 1}, wanted(steps[at_[kLoss]], {Role::bottom, 1}));
    reads({Role::param, 0}, padded_copy(weights, weights.format.shape, wide, type));
    if (const Operand bias = wanted(product, {Role::param, 1}))
      reads({Role::param, 1}, padded_copy(bias, {1, classes}, {1, pitch}, type));
    writes({Role::top, 0}, wanted(steps[at_[kLoss]], {Role::top, 0}));
    divisor_ = writes({Role::scratch, 0}, fresh({1}));
    writes({Role::scratch, 1}, fresh({chunk_, pitch}, type));

    int products = 1;
    const auto gradient = [&](Slot of_product, Slot slot, const Shape& shape) {
      if (at_[kProductBack] < 0 || !wanted(steps[at_[kProductBack]], of_product)) return false;
      raw_[of_product] = writes(slot, fresh(shape));
      return true;
    };
    if (gradient({Role::bottom_diff, 0}, {Role::bottom_diff, 0}, x.format.shape)) ++products;
    if (gradient({Role::param_diff, 0}, {Role::param_diff, 0}, wide)) {
      ++products;
      writes({Role::scratch, 2}, fresh(wide));
    }
    gradient({Role::param_diff, 1}, {Role::top, 1}, {ceil_div(rows, chunk_), pitch});
    step.flops = 2.0 * products * static_cast<double>(rows) * static_cast<double>(wide.count());
    b_.add(std::move(step));
  }

  void add_backward(const std::vector<Step>& steps) {
    for (const auto& [slot, raw] : raw_) {
      const Operand out = wanted(steps[at_[kProductBack]], slot);
      const auto scaled = [from = raw.format.shape,
                           to = out.format.shape](const std::vector<Term>& x) {
        const Term own = to.rank() == 1 ? slice_channels(x[0], 0, to[0]).sum({1, 1, to[0]})
                                        : resized(x[0], from, to, Type::f32);
        return own * (x[1] / x[2]);
      };
      b_.add({.pass = Pass::backward,
              .node = product_node_,
              .arguments = {{{}, raw},
                            {{}, wanted(steps[at_[kLossBack]], {Role::top_diff, 0})},
                            {{}, divisor_},
                            {{}, out, Access::write}},
              .formula = scaled});
    }
  }

  PlanBuilder& b_;
  int loss_node_;
  int product_node_ = -1;
  int64_t chunk_ = 0;  // rows
  std::array<int, 4> at_ = {};
  Operand divisor_;
  std::map<Slot, Operand> raw_;  // by the product's gradients
};

}  // namespace

void chunk_losses(PlanBuilder& b) {
  for (int node = 0; node < std::ssize(b.plan.nodes); ++node) {
    if (b.plan.nodes[node].in_chunks.has_value()) Chunker(b, node).run();
  }
}

}  // namespace mini
