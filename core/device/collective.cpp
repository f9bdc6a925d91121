#include "core/device/collective.h"

#include <set>

#include "core/device/device.h"
#include "core/ranks/ranks.h"

namespace mini {
namespace {

class ThroughHosts : public Collective {
 public:
  ThroughHosts(Device& device, Ranks& ranks) : device_(device), ranks_(ranks) {}

  std::string name() const override { return "MPI"; }
  bool can_be_captured() const override { return false; }

  void sum(const std::vector<Tensor>& tensors) override {
    int64_t count = 0;
    for (const Tensor& tensor : tensors) count += tensor.count();
    if (count > std::ssize(packed_)) packed_.resize(count);
    float* at = packed_.data();
    for (const Tensor& tensor : tensors)
      device_.copy(std::exchange(at, at + tensor.count()), tensor.raw(), tensor.format().bytes());
    ranks_.sum(std::span(packed_).first(count));
    at = packed_.data();
    for (const Tensor& tensor : tensors)
      device_.copy(tensor.raw(), std::exchange(at, at + tensor.count()), tensor.format().bytes());
  }

 private:
  Device& device_;
  Ranks& ranks_;
  std::vector<float> packed_;
};

}  // namespace

std::unique_ptr<Collective> open_collective(Device& device, Ranks& ranks) {
  const std::vector<std::string> all = ranks.gather(device.collective_address());
  const std::set<std::string> distinct(all.begin(), all.end());
  if (distinct.size() == all.size() && !distinct.contains("")) return device.connect(ranks);
  return std::make_unique<ThroughHosts>(device, ranks);
}

}  // namespace mini
