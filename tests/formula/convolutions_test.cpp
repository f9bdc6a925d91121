// Convolutions in narrow groups, and those that add up their own results.
#include <gmock/gmock.h>

#include "tests/support/graphs.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::ElementsAre;

// How many tensors each convolution or product writes, for those that write more than one.
std::vector<int64_t> tops_of_summing_calls(const Plan& plan) {
  std::vector<int64_t> tops;
  for (const Step& step : plan.steps) {
    const int64_t count = std::ranges::count(step.arguments, Access::write, &Argument::access);
    if (step.flops > 0 && count > 1) tops.push_back(count);
  }
  return tops;
}

MINI_ON_EACH_DEVICE(Convolutions);
using ConvolutionsOnGpu = OnGpu;

// The cases have every slab, a last slab that is not full, tiles that pass the image's edge, and
// more tiles than blocks. A run that does not tune takes our own kernels.
TEST_P(Convolutions, InNarrowGroupsGiveWhatF32Does) {
  struct Case {
    Shape x;
    int width, stride;
  };
  const Case cases[] = {{{2, 8, 5, 31}, 2, 1},    {{2, 72, 15, 9}, 4, 2},  {{3, 24, 4, 7}, 6, 1},
                        {{2, 104, 16, 30}, 8, 2}, {{2, 48, 29, 6}, 16, 1}, {{2, 72, 14, 15}, 24, 1},
                        {{2, 120, 17, 8}, 24, 2}, {{2, 96, 7, 7}, 32, 1},  {{2, 64, 18, 5}, 32, 2},
                        {{5, 96, 3, 2}, 48, 2},   {{50, 1024, 2, 3}, 4, 1}};
  for (const auto& [x, width, stride] : cases) {
    for (const bool normalised : {false, true}) {
      NetText net(x);
      const std::string y = net.convolve(
          "x", x[1], 3, cat("bias_term: false group: ", x[1] / width, " stride: ", stride));
      if (normalised) net.normalise(y);
      Settings how = settings(true);
      how.precision = normalised ? Precision::fp16 : Precision::bf16;
      SeededNet narrow(net.text, how);
      std::string where;
      EXPECT_LT(worst_difference(narrow.run(), unfused_on_cpu(net.text), &where),
                normalised ? 2e-3 : 1e-2)
          << where << " of " << net.text;
      EXPECT_EQ(tops_of_summing_calls(narrow.model.runner().plan()).size(), normalised ? 1 : 0);
    }
  }
}

std::string two_normalised(int64_t samples, const char* of_last = "loss_weight: 1") {
  NetText net({samples, 8, 256, 256});
  const std::string y = net.normalise(net.convolve("x", 16, 3, "bias_term: false"));
  const std::string z =
      net.normalise(net.convolve(net.add("TanH", {y}), 16, 1, "bias_term: false"));
  net.add("TanH", {z}, of_last);
  return net.text;
}

std::string one_rectified(int64_t samples, const char* of_last = "loss_weight: 1") {
  NetText net({samples, 8, 256, 256});
  const std::string y = net.add("ReLU", {net.convolve("x", 64, 3)});
  net.add("TanH", {net.convolve(y, 8, 3)}, of_last);
  return net.text;
}

std::vector<int64_t> summing(const std::string& net, Type type) {
  return tops_of_summing_calls(
      plan_from(net_from(net), {.type = type, .backward = true, .update = UpdateRule{}}));
}

TEST(ConvolutionPlan, ALargeResultInFp16ComesWithItsMoments) {
  EXPECT_THAT(summing(two_normalised(16), Type::fp16), ElementsAre(3, 3));
  EXPECT_THAT(summing(two_normalised(15), Type::fp16), ElementsAre());
  EXPECT_THAT(summing(two_normalised(16), Type::bf16), ElementsAre());
}

TEST(ConvolutionPlan, ALargeGradientComesWithItsMaskAndItsSums) {
  EXPECT_THAT(summing(one_rectified(4), Type::bf16), ElementsAre(2));
  EXPECT_THAT(summing(one_rectified(3), Type::bf16), ElementsAre());
}

// A deterministic run sums in a pass of its own.
TEST_F(ConvolutionsOnGpu, LargeOnesSumAsExactlyAsTheLayersDoAlone) {
  for (const std::string& net : {two_normalised(16, ""), one_rectified(4, "")}) {
    Settings how{.device = DeviceChoice::gpu,
                 .debug = true,
                 .precision = Precision::fp16,
                 .fuse = false,
                 .tune = false};
    const Arrays exact = unfused_on_cpu(net);
    std::string where;
    const double usual = worst_difference(SeededNet(net, how).run(), exact, &where);
    how.fuse = true;
    for (const int variant : {0, 1, 2}) {
      how.deterministic = variant == 0;
      how.debug = variant < 2;
      SeededNet fused(net, how);
      fused.run();  // no sum may go on from this run
      EXPECT_LT(worst_difference(fused.run(), exact, &where), 2 * usual)
          << where << " in variant " << variant << " of " << net;
    }
  }
}

}  // namespace
}  // namespace mini
