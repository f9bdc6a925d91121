// Fusion changes where values live, and not what they are.
#include <algorithm>
#include <cstdlib>

#include "core/api/seeded_net.h"
#include "core/formula/kernel.h"
#include "tests/support/graphs.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

constexpr Type kNarrow = Type::bf16;

// Of large tensors alone, in units of this size.
double passes(const Plan& plan, Pass pass, int64_t elements) {
  int64_t moved = 0;
  for (const Step& step : plan.steps) {
    for (const Argument& argument : step.arguments) {
      const Format& format = argument.operand.format;
      if (step.pass == pass && !step.layers.empty() && format.type == kNarrow &&
          format.shape.count() >= elements)
        moved += format.shape.count();
    }
  }
  return static_cast<double>(moved) / static_cast<double>(elements);
}

Plan training_plan(NetText text, const std::string& last, PlanRequest request = {}) {
  text.add("Reduction",
           {text.add("Pooling", {last}, "pooling_param { pool: AVE global_pooling: true }")},
           "loss_weight: 1");
  request.type = kNarrow;
  request.backward = true;
  request.update = UpdateRule{};
  return plan_from(net_from(text.text), request);
}

int64_t count_verbs(const Plan& plan, Pass pass, Verb verb) {
  int64_t count = 0;
  for (const Step& step : plan.steps) {
    const auto* kernel = std::any_cast<Kernel>(&step.constants);
    if (kernel != nullptr && step.pass == pass)
      count += std::ranges::count(kernel->code, verb, &Instruction::verb);
  }
  return count;
}

MINI_ON_EACH_DEVICE(Fusion);

TEST_P(Fusion, RandomGraphsComputeWhatTheirLayersDoAlone) {
  const char* asked = std::getenv("MINI_GRAPHS");
  const int graphs = asked != nullptr ? std::stoi(asked) : on_gpu() ? 16 : 60;
  for (int seed = 0; seed < graphs; ++seed) {
    const std::string net = random_graph(seed, 4 + seed % 12);
    const Arrays fused = SeededNet(net, settings(true)).run();
    std::string where;
    EXPECT_LT(worst_difference(fused, unfused_on_cpu(net), &where), 1e-3)
        << where << " at seed " << seed << " of\n"
        << net;
    ASSERT_EQ(SeededNet(net, settings()).run(), fused) << "in release mode, at seed " << seed;
  }
}

// Any hash that a kernel takes wrongly of its 16-bit stores would be a false alarm.
TEST_P(Fusion, RandomGraphsPassDebugModeIn16Bits) {
  for (int seed = 0; seed < 6; ++seed) {
    const std::string net = random_graph(seed, 10);
    Settings how = settings();
    how.precision = seed % 2 == 0 ? Precision::bf16 : Precision::fp16;
    const Arrays release = SeededNet(net, how).run();
    how.debug = true;
    EXPECT_EQ(SeededNet(net, how).run(), release) << "at seed " << seed;
  }
}

// Smooth layers, so that rounding flips no choice.
TEST_P(Fusion, BatchNormFromMomentsIsAsExactAsFromTheWideTensor) {
  NetText net({8, 8, 128, 128});
  const std::string narrow = net.add("TanH", {net.normalise("x")});
  const std::string wide = net.normalise(net.convolve(narrow, 64, 1, "bias_term: false"));
  const std::string both = net.add("Eltwise", {wide, net.normalise(net.convolve(narrow, 64, 1))});
  net.convolve(net.add("TanH", {both}), 8, 1);
  const Arrays exact = unfused_on_cpu(net.text);

  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    std::string where;
    SeededNet alone(net.text,
                    {.device = GetParam(), .precision = precision, .fuse = false, .tune = false});
    const double usual = worst_difference(alone.run(), exact, &where);
    SeededNet fused(net.text, {.device = GetParam(), .precision = precision, .tune = false});
    EXPECT_EQ(std::ranges::count(fused.model.runner().plan().steps, "moments", &Step::name), 2);
    EXPECT_LT(worst_difference(fused.run(), exact, &where), 2 * usual)
        << where << " in " << name_of(precision);
  }
}

TEST_P(Fusion, AMeanPoolingGoesBeforeTheProductThatItFollows) {
  for (const char* window :
       {"kernel_size: 2 stride: 2", "kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR"}) {
    NetText net({2, 16, 12, 10});
    const std::string wide =
        net.convolve(net.add("TanH", {net.normalise("x")}), 8, 1, "bias_term: false");
    net.add("TanH", {net.add("Pooling", {wide}, cat("pooling_param { pool: AVE ", window, " }"))});
    SeededNet fused(net.text, settings(true));
    std::string where;
    EXPECT_LT(worst_difference(fused.run(), unfused_on_cpu(net.text), &where), 1e-4) << where;

    double flops = 0;
    for (const Step& step : fused.model.runner().plan().steps) flops += step.flops;
    EXPECT_EQ(flops, 3 * 2.0 * (2 * 6 * 5) * 16 * 8) << window;
  }
}

TEST_P(Fusion, AConvolutionsOddChannelsArePaddedByTheKernelsBesideIt) {
  NetText net({3, 13, 9, 7});
  std::string y = net.add("Bias", {"x"});
  for (const int channels : {1, 58, 21})
    y = net.add("TanH", {net.convolve(y, channels, 3, "dilation: 2")});
  Settings how = settings(true);
  how.precision = Precision::fp16;
  SeededNet padded(net.text, how);
  std::string where;
  EXPECT_LT(worst_difference(padded.run(), unfused_on_cpu(net.text), &where), 1e-2) << where;

  for (const Step& step : training_plan(net, y).steps) {
    for (const Argument& argument : step.arguments) {
      const Format& format = argument.operand.format;
      if (step.op == find_op("convolve") && format.layout == Layout::channels_last) {
        EXPECT_EQ(format.shape[1] % 8, 0) << format.str();
      }
    }
  }
}

// The widths give a row part of a warp, several warps, every number of lanes, and too much to hold.
TEST_P(Fusion, AKernelUsesItsOwnSumsOverARow) {
  for (const Shape& shape : {Shape{1, 24}, Shape{37, 3}, Shape{70, 40}, Shape{9, 5, 520},
                             Shape{300, 768}, Shape{7, 1023}, Shape{5, 1030}, Shape{3, 20, 4, 3}}) {
    NetText net(shape);
    const std::string x = net.add("Bias", {"x"});
    const std::string y =
        shape.rank() == 4 ? net.add("Normalize", {x},
                                    "norm_param { across_spatial: false channel_shared: false }")
                          : net.add("LayerNorm", {net.add("Eltwise", {x, net.add("TanH", {x})})});
    net.add("TanH", {y});
    SeededNet fused(net.text, settings(true));
    std::string where;
    const Arrays exact = unfused_on_cpu(net.text);
    EXPECT_LT(worst_difference(fused.run(), exact, &where), 1e-4) << where << " of " << cat(shape);

    Settings narrow = settings(true);
    narrow.precision = Precision::fp16;
    EXPECT_LT(worst_difference(SeededNet(net.text, narrow).run(), exact, &where), 1e-2)
        << where << " of " << cat(shape);

    const auto has_rounds = [](const Step& step) {
      const auto* kernel = std::any_cast<Kernel>(&step.constants);
      return kernel != nullptr && kernel->last_round > 0;
    };
    EXPECT_EQ(std::ranges::any_of(fused.model.runner().plan().steps, has_rounds),
              shape != (Shape{5, 1030}))
        << cat(shape);
  }
}

// A row of this width takes several warps, and two of the CPU's strips.
TEST_P(Fusion, LayerNormOfAWideRowIsItsFormula) {
  constexpr int kWidth = 520;
  SeededNet net(
      net_around("type: 'LayerNorm' layer_norm_param { bias_term: false }", {{5, kWidth}}),
      settings());
  const Arrays found = net.run();
  const std::vector<float>& weight = net.weights.at("it.0").values;
  std::vector<double> weight_diff(kWidth);
  for (int first = 0; first < 5 * kWidth; first += kWidth) {
    const auto mean = [](const auto& of) {
      double sum = 0;
      for (int c = 0; c < kWidth; ++c) sum += of(c);
      return sum / kWidth;
    };
    const auto x = [&](int c) { return net.inputs.at("x0").values[first + c]; };
    const auto dy = [&](int c) { return net.gradients.at("y0").values[first + c]; };
    const double centre = mean(x);
    const double deviation =
        std::sqrt(mean([&](int c) { return std::pow(x(c) - centre, 2); }) + 1e-5);
    const auto y = [&](int c) { return (x(c) - centre) / deviation; };
    const double shift = mean([&](int c) { return dy(c) * weight[c]; });
    const double slope = mean([&](int c) { return dy(c) * weight[c] * y(c); });
    for (int c = 0; c < kWidth; ++c) {
      ASSERT_NEAR(found.at("y0").values[first + c], y(c) * weight[c], 1e-5);
      ASSERT_NEAR(found.at("x0.diff").values[first + c],
                  (dy(c) * weight[c] - shift - slope * y(c)) / deviation, 1e-5);
      weight_diff[c] += dy(c) * y(c);
    }
  }
  for (int c = 0; c < kWidth; ++c)
    ASSERT_NEAR(found.at("it.0.diff").values[c], weight_diff[c], 1e-5);
}

TEST(FusedPlan, LayerNormAndTheSumBeforeItTakeOneKernelEachWay) {
  NetText net({64, 256});
  const char* product = "inner_product_param { num_output: 256 }";
  const std::string x = net.add("InnerProduct", {"x"}, product);
  const std::string sum = net.add("Eltwise", {x, net.add("InnerProduct", {x}, product)});
  net.add("InnerProduct", {net.add("LayerNorm", {sum})}, "loss_weight: 1 " + std::string(product));
  const Plan plan = plan_from(net_from(net.text), {.type = kNarrow, .backward = true});
  std::map<Pass, int> kernels;
  for (const Step& step : plan.steps) {
    const auto* kernel = std::any_cast<Kernel>(&step.constants);
    if (kernel != nullptr && kernel->domain == Dims{64, 1, 256} &&
        plan.title(step).find("LayerNorm") != std::string::npos)
      ++kernels[step.pass];
  }
  EXPECT_EQ(kernels, (std::map<Pass, int>{{Pass::forward, 1}, {Pass::backward, 1}}));
}

TEST(FusedPlan, BatchNormAndAnyActivationTakeThreePassesForwardAndFiveBack) {
  for (const char* activation : {"ReLU", "ReLU6", "Swish", "Mish"}) {
    NetText net({4, 16, 32, 32});
    const std::string y = net.add(activation, {net.normalise(net.convolve("x", 32, 3))});
    const Plan plan = training_plan(net, net.convolve(y, 8, 3));
    EXPECT_EQ(passes(plan, Pass::forward, 4 * 32 * 32 * 32), 3 + 2)
        << activation;  // and the convolutions' own
    EXPECT_EQ(passes(plan, Pass::backward, 4 * 32 * 32 * 32), 5 + 3) << activation;
  }
}

TEST(FusedPlan, ADepthwiseConvolutionTakesInItsNeighboursAndBothItsGradients) {
  NetText net({4, 16, 32, 32});
  const std::string a = net.add("Swish", {net.normalise(net.convolve("x", 32, 3))});
  const Plan plan = training_plan(net, net.normalise(net.convolve(a, 32, 5, "group: 32")));
  for (const Step& step : plan.steps) {
    const auto* kernel = std::any_cast<Kernel>(&step.constants);
    if (kernel == nullptr || !kernel->window) continue;
    EXPECT_NE(kernel->find(Verb::sum), nullptr);
    EXPECT_EQ(kernel->find(Verb::tap_sums) != nullptr, step.pass == Pass::backward);
  }
  EXPECT_EQ(count_verbs(plan, Pass::forward, Verb::weigh), 1);
  EXPECT_EQ(count_verbs(plan, Pass::backward, Verb::weigh), 1);
  for (const Buffer& buffer : plan.buffers)
    EXPECT_FALSE(buffer.last >= 0 && buffer.content.name == a && !buffer.content.is_diff());
}

TEST(FusedPlan, AGrowingConcatTakesOneBufferAndEachChannelsMomentsOnce) {
  constexpr int kLayers = 5;
  NetText net({4, 16, 16, 16});
  std::string all = net.convolve("x", 16, 3);
  for (int i = 0; i < kLayers; ++i)
    all = net.add("Concat", {all, net.convolve(net.add("ReLU", {net.normalise(all)}), 8, 3)});
  const Plan plan = training_plan(net, all);
  EXPECT_EQ(count_verbs(plan, Pass::forward, Verb::squares), kLayers);
  const auto is_joined = [](const Buffer& b) {
    return b.last >= 0 && !b.content.is_diff() && b.content.name.starts_with("Concat");
  };
  EXPECT_EQ(std::ranges::count_if(plan.buffers, is_joined), 1);
}

TEST(FusedPlan, APartOfAConcatWaitsForBackwardOnlyThere) {
  NetText net({4, 16, 16, 16});
  const std::string part =
      net.add("Pooling", {net.convolve("x", 16, 3)}, "pooling_param { kernel_size: 2 }");
  const std::string more = net.convolve(net.add("ReLU", {net.normalise(part)}), 8, 3);
  const Plan plan = training_plan(net, net.normalise(net.add("Concat", {part, more})));
  for (const Buffer& buffer : plan.buffers) {
    const bool waits = buffer.last >= 0 && plan.steps[buffer.last].pass == Pass::backward;
    EXPECT_FALSE(waits && buffer.content.name == part && !buffer.content.is_diff());
  }
}

TEST(FusedPlan, AReluUnderMaxPoolingIsNotKept) {
  NetText net({4, 16, 32, 32});
  const std::string y = net.add("ReLU", {net.convolve("x", 32, 3)});
  const Plan plan = training_plan(
      net,
      net.convolve(net.add("Pooling", {y}, "pooling_param { kernel_size: 2 stride: 2 }"), 8, 3));
  EXPECT_EQ(passes(plan, Pass::forward, 4 * 32 * 32 * 32), 2);
  EXPECT_EQ(passes(plan, Pass::backward, 4 * 32 * 32 * 32), 2);
}

TEST(FusedPlan, AVeryLongChainIsCutIntoKernelsOfBoundedLength) {
  NetText net({2, 8, 4, 4});
  std::string y = net.add("Bias", {"x"});
  for (int i = 0; i < 2000; ++i)
    y = i % 3 == 0 ? net.add("Pooling", {y}, "pooling_param { pool: AVE kernel_size: 3 pad: 1 }")
                   : net.add(i % 3 == 1 ? "Swish" : "Scale", {y});
  for (const Step& step : training_plan(net, y).steps) {
    const auto* kernel = std::any_cast<Kernel>(&step.constants);
    if (kernel != nullptr) {
      ASSERT_LT(kernel->code.size() + kernel->staged.size(), 400);
    }
  }
}

}  // namespace
}  // namespace mini
