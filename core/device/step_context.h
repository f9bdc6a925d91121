// What stands behind a Run. Built-in layers and ops may use it; custom layers cannot.
#pragma once

#include "core/base/fault.h"
#include "core/device/workspace.h"
#include "core/plan/plan.h"

namespace mini {

class Collective;
class TouchLog;

// Gives a layer a temporary, or with `content` a constant. Null leaves that to the usual source.
using Lender = std::function<std::byte*(const Format& format, const void* content)>;

struct StepContext {
  Device& device;
  Workspace* workspace;  // null if each temporary is to have an allocation of its own
  const Step& step;
  int step_number;
  const std::vector<Tensor>& tensors;  // one for each of the step's arguments
  PassState* state;                    // on the device
  Random random;

  // Allocations that stay with the step, handed out in the order in which it asks for them.
  std::vector<Memory>& owned;

  // What the libraries made for the step. A cache of these needs no bound of its own, if it holds
  // them weakly.
  std::set<std::shared_ptr<const void>>* library_plans = nullptr;

  Collective* collective = nullptr;
  // For debug mode and the audit.
  Lender lend;
  void* findings =
      nullptr;  // Findings for each argument, in which a GPU's Kernel tallies its outputs
  TouchLog* touches = nullptr;
  void* stream = nullptr;  // in place of the device's
  size_t owned_used = 0;

  std::byte* own(int64_t bytes, const void* content = nullptr);

  // The same as Run::constant(), for any type.
  template <class T>
  const T* table(const std::vector<T>& entries) {
    return reinterpret_cast<const T*>(
        own(std::ssize(entries) * static_cast<int64_t>(sizeof(T)), entries.data()));
  }

  template <class T>
  const T& constants() const {
    return std::any_cast<const T&>(step.constants);
  }

  Tensor tensor(void* data, const Format& format) const;
};

}  // namespace mini
