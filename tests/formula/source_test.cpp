// The GPU's kernels are written at run time, and compiling them needs no GPU.
#include "cuda/compiler.h"
#include "cuda/formula_source.h"
#include "tests/support/graphs.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini::cuda {
namespace {

using KernelText = InFolder;

TEST_F(KernelText, OfEachKindOfLoopCompilesForTuringAndHopper) {
  NetText net({2, 8, 9, 9});
  std::string y = net.add("Swish", {net.normalise(net.convolve("x", 8, 3, "group: 8"))});
  y = net.add(
      "ReLU",
      {net.add("Eltwise", {net.add("Dropout", {y}),
                           net.add("Normalize", {y}, "norm_param { across_spatial: false }")})});
  y = net.convolve(net.add("TanH", {net.convolve(y, 5, 3)}), 8, 3);  // so that some stores pad
  net.add("Reduction", {net.add("Pooling", {y}, "pooling_param { kernel_size: 3 stride: 2 }")},
          "loss_weight: 1");

  for (const auto& [type, architecture] : {std::pair(Type::fp16, 75), std::pair(Type::bf16, 90)}) {
    std::set<Blocks::Loop> loops;
    const Plan plan =
        plan_from(net_from(net.text), {.type = type, .backward = true, .keep_diffs = true});
    for (const Step& step : plan.steps) {
      const auto* kernel = std::any_cast<Kernel>(&step.constants);
      if (kernel == nullptr) continue;
      const Blocks blocks = Blocks::of(*kernel, 100);
      loops.insert(blocks.loop);
      const KernelSource source = KernelSource::of(
          *kernel, blocks, static_cast<int>(step.arguments.size()), architecture == 75);
      EXPECT_EQ(error_text([&] { compile(source.whole_text(), architecture); }), "")
          << plan.title(step);
    }
    EXPECT_EQ(loops.size(), 5);
  }
}

}  // namespace
}  // namespace mini::cuda
