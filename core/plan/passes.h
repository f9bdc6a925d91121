// The passes that make a plan, in order, and what they share.
#pragma once

#include "core/plan/plan.h"

namespace mini {

// Whether the elements lie alike under both shapes in either layout.
inline bool keeps_channels(const Shape& a, const Shape& b) {
  return a == b || (a.rank() > 2 && b.rank() > 2 && a[0] == b[0] && a[1] == b[1]);
}

// Appends buffers and steps to a plan, converting operands to the formats that their readers want.
class PlanBuilder {
 public:
  PlanBuilder(const Net& of_net, const PlanRequest& with_request)
      : net(of_net), request(with_request) {}

  const Net& net;
  const PlanRequest& request;
  Plan plan;

  // The steps that are added next belong to this pass and node.
  Pass pass = Pass::forward;
  int node = -1;

  // For each node, the operands of its forward step.
  std::vector<std::map<Slot, Operand>> bound;

  Content value(int id, bool diff = false) const;
  Content param(int id, bool diff = false) const;

  Operand buffer(Content content, const Format& format);
  Operand lasting(const std::string& key, Content content, const Format& format);
  Operand weights(int param_id);
  Operand pending(int param_id);
  Operand carried(const Node& layer, int scratch, bool pending);

  // What forward changes and a pass may commit: the pending copies and the lasting ones.
  std::pair<std::vector<Operand>, std::vector<Operand>> changed_state(bool opening);

  // With a period, copies what forward updates to its pending copies; with 0, back.
  void copy_state(const std::string& name, int64_t period);

  Operand keep(const Operand& operand);

  // The same elements in another format. A conversion is made once, however many ask for it.
  Operand fetch(const Operand& from, const Format& format);

  Step& add(Step step);  // throws size-overflow
  Step& op(const std::string& name, const std::vector<Operand>& reads,
           const std::vector<Operand>& writes, std::any constants = {},
           Access access = Access::write);
  Operand computed(Content content, const Format& format, const std::vector<Operand>& from,
                   decltype(Step::formula) formula);
  Operand filled(Content content, const Format& format, float value);
  Operand summed(const Operand& term, const std::string& key, int64_t batches);

 private:
  std::map<int, std::vector<Operand>> conversions_;
  std::map<std::string, int> lasting_;
};

// For each node, the type of its any_type() ports.
std::vector<Type> choose_types(const Net& net, Type narrow);

void add_forward(PlanBuilder& b, const std::vector<Type>& types);
std::map<int, Operand> add_backward(PlanBuilder& b);  // returns the parameters' gradients
void add_update(PlanBuilder& b, const std::map<int, Operand>& gradients);  // ends the pass too

// Parts of add_update(), for a plan with collectives.
void add_buckets(PlanBuilder& b, const std::map<int, Operand>& gradients);
std::vector<Operand> add_agreement(PlanBuilder& b);  // returns the averaged statistics

void drop_unused_steps(Plan& plan, const std::map<int, Operand>& gradients);
void chunk_losses(PlanBuilder& b);
void fuse(Plan& plan, const PlanRequest& request, const std::map<int, Operand>& gradients);
void recompute_to_fit(Plan& plan, const std::map<int, Operand>& gradients, int64_t arena);
void place_buffers(Plan& plan);

}  // namespace mini
