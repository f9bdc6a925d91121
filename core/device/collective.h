// Sums of tensors over all ranks.
#pragma once

#include <memory>

#include "core/tensor/tensor.h"

namespace mini {

class Device;
class Ranks;

class Collective {
 public:
  virtual ~Collective() = default;
  virtual std::string name() const = 0;
  virtual bool can_be_captured() const = 0;

  // Enqueues the sums, in place. The tensors are f32.
  virtual void sum(const std::vector<Tensor>& tensors) = 0;
};

// The device's own if every rank has one and a card to itself, and otherwise one through the hosts.
// Every rank must call it.
std::unique_ptr<Collective> open_collective(Device& device, Ranks& ranks);

}  // namespace mini
