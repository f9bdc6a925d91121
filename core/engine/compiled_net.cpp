#include "core/engine/compiled_net.h"

#include <algorithm>

namespace mini {
namespace {

// Each holds a plan, its batch buffers, its graph and the libraries' algorithms for its shapes.
constexpr size_t kMostCompiled = 32;

}  // namespace

CompiledNet::CompiledNet(DeviceState& device_state, std::shared_ptr<const Net> of_net,
                         const PlanRequest& request, bool inspected)
    : net(std::move(of_net)),
      plan(make_plan(*net, request)),
      executor(device_state, *net, plan, device_state.state(request.scope)),
      checker(inspected ? std::make_unique<DebugChecker>(executor) : nullptr) {}

CompiledNet::~CompiledNet() {
  DeviceState& device_state = executor.device_state();
  try {
    device_state.device().wait();  // kernels and copies in flight use this memory
  } catch (const Error&) {         // reported already, or about to be
  }
  if (plan.shapes_suffix.empty()) return;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.key.ends_with(plan.shapes_suffix)) device_state.forget(buffer.key);
  }
}

CompiledNetCache::CompiledNetCache(DeviceState& device_state, const Net& net, PlanRequest request,
                                   bool inspected)
    : device_state_(device_state),
      request_(std::move(request)),
      base_(std::make_shared<CompiledNet>(
          device_state, std::shared_ptr<const Net>(&net, [](const Net*) {}), request_, inspected)) {
}

std::shared_ptr<CompiledNet> CompiledNetCache::with(Shapes shapes) {
  const Net& net = *base_->net;
  std::erase_if(shapes,
                [&](const auto& entry) { return net.values[entry.first].shape == entry.second; });
  if (shapes.empty()) return base_;
  const auto known = std::find_if(others_.begin(), others_.end(),
                                  [&](const auto& other) { return other.first == shapes; });
  if (known != others_.end()) {
    others_.splice(others_.begin(), others_, known);
    return known->second;
  }
  if (others_.size() == kMostCompiled) others_.pop_back();
  PlanRequest request = request_;
  request.shapes_suffix = device_state_.fresh_suffix();
  const auto compiled =
      std::make_shared<CompiledNet>(device_state_, std::make_shared<Net>(net.reshape(net, shapes)),
                                    request, base_->checker != nullptr);
  compiled->executor.bind();
  return others_.emplace_front(std::move(shapes), compiled).second;
}

}  // namespace mini
