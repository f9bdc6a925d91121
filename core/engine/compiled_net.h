// A net at each of the shapes that its batches have had lately.
#pragma once

#include <list>

#include "core/engine/debug_checker.h"

namespace mini {

// A net at one set of shapes, ready to run.
struct CompiledNet {
  CompiledNet(DeviceState& device_state, std::shared_ptr<const Net> of_net,
              const PlanRequest& request, bool inspected);
  CompiledNet(const CompiledNet&) = delete;
  CompiledNet& operator=(const CompiledNet&) = delete;
  ~CompiledNet();

  std::shared_ptr<const Net> net;
  Plan plan;
  Executor executor;
  std::unique_ptr<DebugChecker> checker;  // null unless inspected
};

class CompiledNetCache {
 public:
  CompiledNetCache(DeviceState& device_state, const Net& net, PlanRequest request, bool inspected);

  const std::shared_ptr<CompiledNet>& base() const { return base_; }

  // Throws if the net does not fit these shapes, or its weights would have to change with them.
  std::shared_ptr<CompiledNet> with(Shapes shapes);

 private:
  DeviceState& device_state_;
  PlanRequest request_;
  std::shared_ptr<CompiledNet> base_;
  std::list<std::pair<Shapes, std::shared_ptr<CompiledNet>>> others_;  // the last used comes first
};

}  // namespace mini
