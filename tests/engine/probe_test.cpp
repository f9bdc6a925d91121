// Debug mode's probe, on buffers of many sizes in one launch.
#include "core/plan/probe.h"

#include <cmath>

#include "core/base/text.h"
#include "core/engine/executor.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Probes);

using Act = Probing::Act;

// From one element to thousands of pieces.
constexpr std::array<int64_t, 7> kCounts = {1, 5, 1023, 4096, 4101, 70'001, 9'000'003};

class Bench {
 public:
  explicit Bench(const Settings& settings)
      : device_state_(settings),
        net_(net_from(
            "layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: 1 } } }")),
        plan_(plan_from(net_)),
        executor_(device_state_, net_, plan_, device_state_.state("probes")) {
    for (const int64_t count : kCounts) {
      std::byte* data = device_state_.lasting(cat(count), 4 * count + 2 * kAlignment) + kAlignment;
      tensors.emplace_back(data, Format{{count}}, device_state_.device().kind(),
                           Tensor::Reporter{});
    }
    probe(tensors, Act::paint_zones);
  }

  Device& device() { return device_state_.device(); }

  // Also outside the tensor.
  void set(size_t tensor, int64_t element, float value) {
    device_state_.put(tensors[tensor].data<float>() + element, value);
  }

  std::vector<Findings> probe(const std::vector<Tensor>& all, Act act = Act::scan) {
    std::vector<Findings> found(all.size());
    const auto bytes = static_cast<int64_t>(all.size() * sizeof(Findings));
    Device& device = device_state_.device();
    const Memory results = device.allocate(bytes);
    const Memory reached = device.allocate_pinned(sizeof(int64_t));
    device.copy(results.get(), found.data(), bytes);
    executor_.run_op(
        "probe", all, {{results.get(), {{bytes}, Type::u8}, device.kind(), {}}},
        Probing{{all.size(), {kAlignment, act}}, reinterpret_cast<int64_t*>(reached.get())});
    device.copy(found.data(), results.get(), bytes);
    return found;
  }

  std::vector<Tensor> tensors;

 private:
  DeviceState device_state_;
  Net net_;
  Plan plan_;
  Executor executor_;
};

TEST_P(Probes, FindEachBuffersFirstFaultWhereverItLies) {
  Bench bench(settings());
  const auto drawn = [](size_t i) { return Random{3}.below(i, kCounts[i]); };
  for (size_t i = 0; i < kCounts.size(); ++i) {
    bench.set(i, kCounts[i] - 1, NAN);
    bench.set(i, drawn(i), NAN);
    if (i % 2 == 1) bench.set(i, kCounts[i] + 2, 0);
  }
  const std::vector<Findings> found = bench.probe(bench.tensors);
  for (size_t i = 0; i < kCounts.size(); ++i) {
    EXPECT_EQ(found[i].nan, drawn(i));
    EXPECT_EQ(found[i].damage, i % 2 == 1 ? kAlignment + 8 : Findings::kNone);
    EXPECT_EQ(found[i].infinity, Findings::kNone);
  }
}

TEST_P(Probes, PoisonReachesTheLastElementAndNoFurther) {
  Bench bench(settings());
  bench.probe(bench.tensors, Act::poison);
  for (const Tensor& tensor : bench.tensors)
    bench.device().set(tensor.raw(), 0, 4 * (tensor.count() - 1));
  const std::vector<Findings> found = bench.probe(bench.tensors);
  for (size_t i = 0; i < kCounts.size(); ++i) {
    EXPECT_EQ(found[i].poison, kCounts[i] - 1);
    EXPECT_EQ(found[i].damage, Findings::kNone);
  }
}

TEST_P(Probes, AHashDependsOnTheLastElementAndNotOnTheCompany) {
  Bench bench(settings());
  const std::vector<Findings> together = bench.probe(bench.tensors);
  for (size_t i = 0; i < kCounts.size(); ++i) {
    EXPECT_EQ(bench.probe({bench.tensors[i]})[0].hash, together[i].hash);
    bench.set(i, kCounts[i] - 1, 1);
    EXPECT_NE(bench.probe({bench.tensors[i]})[0].hash, together[i].hash);
  }
}

}  // namespace
}  // namespace mini
