#include "core/engine/variants.h"

#include <algorithm>

namespace mini {
namespace {

// Each holds a plan, its batch buffers, its graph and the libraries' algorithms for its shapes.
constexpr size_t kMostVariants = 32;

}  // namespace

Variant::Variant(Session& session, std::shared_ptr<const Net> of_net, const PlanRequest& request,
                 bool inspected)
    : net(std::move(of_net)),
      plan(make_plan(*net, request)),
      executor(session, *net, plan, session.state(request.scope)),
      inspector(inspected ? std::make_unique<Inspector>(executor) : nullptr) {}

Variant::~Variant() {
  Session& session = executor.session();
  try {
    session.device().wait();  // kernels and copies in flight use this memory
  } catch (const Error&) {    // reported already, or about to be
  }
  if (plan.variant.empty()) return;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.key.ends_with(plan.variant)) session.forget(buffer.key);
  }
}

Variants::Variants(Session& session, const Net& net, PlanRequest request, bool inspected)
    : session_(session),
      request_(std::move(request)),
      base_(std::make_shared<Variant>(session, std::shared_ptr<const Net>(&net, [](const Net*) {}),
                                      request_, inspected)) {}

std::shared_ptr<Variant> Variants::with(Shapes shapes) {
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
  if (others_.size() == kMostVariants) others_.pop_back();
  PlanRequest request = request_;
  request.variant = session_.fresh_suffix();
  const auto variant =
      std::make_shared<Variant>(session_, std::make_shared<Net>(net.reshape(net, shapes)), request,
                                base_->inspector != nullptr);
  variant->executor.bind();
  return others_.emplace_front(std::move(shapes), variant).second;
}

}  // namespace mini
