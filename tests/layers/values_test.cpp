// What layers compute, against figures worked out by hand and against plain loops.
#include <numeric>

#include "core/api/layer_check.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tests/support/whole_net.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Values);

struct Window {
  int64_t kernel, stride, pad, dilation, groups;
};

// The definition of a convolution and of its gradients.
Arrays plain_convolution(const SeededNet& seeded, const Window& k) {
  const Array& x = seeded.inputs.at("x0");
  const Array& w = seeded.weights.at("it.0");
  const Array& dy = seeded.gradients.at("y0");
  Arrays out{{"y0", Array::zeros(dy.shape)},
             {"x0.diff", Array::zeros(x.shape)},
             {"it.0.diff", Array::zeros(w.shape)},
             {"it.1.diff", Array::zeros({w.shape[0]})}};
  float* dx = out["x0.diff"].values.data();
  float* dw = out["it.0.diff"].values.data();
  const int64_t depth = w.shape[1];
  const int64_t height = x.shape[2];
  const int64_t width = x.shape[3];
  for (int64_t i = 0; i < dy.shape.count(); ++i) {
    const std::vector<int64_t> at = Format{dy.shape}.index_at(i);
    const int64_t first_plane = at[0] * x.shape[1] + at[1] / (w.shape[0] / k.groups) * depth;
    double sum = seeded.weights.at("it.1").values[at[1]];
    for (int64_t tap = 0; tap < depth * k.kernel * k.kernel; ++tap) {
      const int64_t row = at[2] * k.stride - k.pad + tap / k.kernel % k.kernel * k.dilation;
      const int64_t column = at[3] * k.stride - k.pad + tap % k.kernel * k.dilation;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const int64_t xi =
          ((first_plane + tap / (k.kernel * k.kernel)) * height + row) * width + column;
      const int64_t wi = at[1] * depth * k.kernel * k.kernel + tap;
      sum += double{x.values[xi]} * w.values[wi];
      dx[xi] += dy.values[i] * w.values[wi];
      dw[wi] += dy.values[i] * x.values[xi];
    }
    out["y0"].values[i] = static_cast<float>(sum);
    out["it.1.diff"].values[at[1]] += dy.values[i];
  }
  return out;
}

TEST_P(Values, ConvolutionsOfRandomShapesMatchTheDefinition) {
  for (int seed = 0; seed < 40; ++seed) {
    const Random random = Random{}.fork(seed);
    auto pick = [&, i = 0](int64_t least, int64_t most) mutable {
      return least + random.below(i++, most - least + 1);
    };
    const Window k{pick(1, 5), pick(1, 3), pick(0, 3), seed % 4 == 0 ? 2 : 1,
                   seed % 3 == 0 ? pick(2, 8) : 1};
    const int64_t reach = k.dilation * (k.kernel - 1) + 1;
    const Shape x = {pick(1, 3), k.groups * (seed % 6 == 0 ? 1 : pick(1, 4)),
                     reach + pick(0, seed % 5 == 0 ? 90 : 9), reach + pick(0, 9)};
    const std::string layer =
        cat("type: 'Convolution' convolution_param { num_output: ",
            k.groups * (seed % 6 == 0 ? 1 : pick(1, 4)), " kernel_size: ", k.kernel,
            " stride: ", k.stride, " pad: ", k.pad, " dilation: ", k.dilation, " group: ", k.groups,
            " }");
    SeededNet seeded(net_around(layer, {x}), settings(true));
    const Arrays got = seeded.run();
    for (const auto& [name, expected] : plain_convolution(seeded, k)) {
      EXPECT_LT(relative_difference(got.at(name), expected), 2e-5)
          << name << " of " << layer << " on " << x;
    }
  }
}

TEST_P(Values, DepthwiseConvolutionsMatchTheDefinition) {
  for (const int64_t stride : {1, 2}) {
    for (const Shape& x : {Shape{1, 8, 1, 1}, Shape{2, 16, 7, 9}, Shape{3, 8, 6, 16}}) {
      SeededNet seeded(
          net_around(
              cat("type: 'Convolution' convolution_param { kernel_size: 3 pad: 1 num_output: ",
                  x[1], " group: ", x[1], " stride: ", stride, " }"),
              {x}),
          settings(true));
      const Arrays got = seeded.run();
      for (const auto& [name, expected] : plain_convolution(seeded, {3, stride, 1, 1, x[1]})) {
        EXPECT_LT(relative_difference(got.at(name), expected), 2e-6)
            << name << " at stride " << stride << " on " << x;
      }
    }
  }
}

TEST_P(Values, MaxPoolingRoundsUpAndTakesTheFirstMaximum) {
  const Arrays out = forward("type: 'Pooling' pooling_param { kernel_size: 2 stride: 2 }",
                             {{{1, 1, 2, 3}, {-5, -1, -7, -1, -2, -6}}}, settings(), 2);
  EXPECT_EQ(out.at("y0"), (Array{{1, 1, 1, 2}, {-1, -6}}));
  EXPECT_EQ(out.at("y1").values, (std::vector<float>{1, 5}));
}

TEST_P(Values, MeanPoolingCountsPaddingButNotTheOverhang) {
  const Array ones{{1, 1, 1, 4}, {6, 6, 6, 6}};
  const Array y =
      forward(
          "type: 'Pooling' pooling_param { pool: AVE kernel_h: 1 kernel_w: 3 stride: 2 pad_w: 1 }",
          {ones}, settings())
          .at("y0");
  EXPECT_LT(relative_difference(y, {{1, 1, 1, 3}, {4, 6, 3}}), 1e-6);
}

TEST_P(Values, SoftmaxSurvivesHugeAndMaskedScores) {
  EXPECT_EQ(forward("type: 'Softmax'", {{{1, 4}, {-INFINITY, 1e30F, 1e30F, 0}}}, settings(true))
                .at("y0")
                .values,
            (std::vector<float>{0, 0.5, 0.5, 0}));
}

TEST_P(Values, TheSoftmaxLossIsDividedAsAsked) {
  const auto loss = [](const char* options) {
    const std::vector<Array> bottoms = {Array::zeros({2, 4, 3}), {{2, 3}, {0, 9, 9, 1, 2, 3}}};
    return forward(cat("type: 'SoftmaxWithLoss' loss_param { ignore_label: 9 ", options, " }"),
                   bottoms, settings())
               .at("y0")
               .values[0] /
           std::log(4.0F);
  };
  EXPECT_FLOAT_EQ(loss(""), 1);
  EXPECT_FLOAT_EQ(loss("normalization: FULL"), 4.0F / 6);
  EXPECT_FLOAT_EQ(loss("normalize: false"), 2);
  EXPECT_FLOAT_EQ(loss("normalization: NONE"), 4);
}

TEST_P(Values, LabelSmoothingSpreadsItsShareOverAllClasses) {
  const auto loss = [](float smoothing) {
    const std::vector<Array> bottoms = {{{2, 2}, {0, std::log(3.0F), 5, 5}}, {{2}, {1, 9}}};
    return forward(cat("type: 'SoftmaxWithLoss' loss_param { ignore_label: 9 label_smoothing: ",
                       smoothing, " }"),
                   bottoms, settings())
        .at("y0")
        .values[0];
  };
  EXPECT_NEAR(loss(0.2F), -0.9 * std::log(0.75) - 0.1 * std::log(0.25), 1e-6);
  EXPECT_NEAR(loss(1), -0.5 * std::log(0.75) - 0.5 * std::log(0.25), 1e-6);
  EXPECT_EQ(error_from([&] { loss(1.5F); }).message, "label_smoothing is 1.5");
}

TEST_P(Values, APyramidBinOfPaddingAloneGivesZero) {
  const Array y = forward("type: 'SPP' spp_param { pyramid_height: 2 }", {{{1, 1, 1, 2}, {-3, -2}}},
                          settings(true))
                      .at("y0");
  EXPECT_EQ(y, (Array{{1, 5}, {-2, 0, 0, -3, -2}}));
}

TEST_P(Values, AccuracyGivesATieToTheHigherClass) {
  const Arrays out = forward(
      "type: 'Accuracy'", {{{4, 2}, {1, 1, 1, 1, 2, 1, 0, 3}}, {{4}, {0, 1, 0, 1}}}, settings(), 2);
  EXPECT_EQ(out.at("y0").values[0], 0.75);
  EXPECT_EQ(out.at("y1").values, (std::vector<float>{0.5, 1}));
}

TEST_P(Values, DropoutKeepsItsShareAndDrawsAfreshForEachBatch) {
  SeededNet seeded(net_around("type: 'Dropout' dropout_param { dropout_ratio: 0.75 }", {{20000}}),
                   settings());
  seeded.inputs["x0"].values.assign(20000, 1);
  const Array first = seeded.run().at("y0");
  const auto kept = std::count(first.values.begin(), first.values.end(), 4.0F);
  EXPECT_EQ(std::count(first.values.begin(), first.values.end(), 0.0F), 20000 - kept);
  EXPECT_NEAR(kept, 5000, 250);
  EXPECT_NE(seeded.model.evaluate(seeded.inputs, seeded.gradients).at("y0"), first);
}

TEST_P(Values, LongSumsAreExactWhereFloatsAllow) {
  for (const int64_t count : {1, 255, 257, 8193, 1000003}) {
    Array x = Array::zeros({1, count});
    std::fill(x.values.begin(), x.values.end(), 2.0F);
    EXPECT_EQ(forward("type: 'EuclideanLoss'", {x, Array::zeros({1, count})}, settings())
                  .at("y0")
                  .values[0],
              2 * count);
  }
}

using ValuesOnGpu = OnGpu;

TEST_F(ValuesOnGpu, UnorderedScatterAgreesWithTheOrderedOne) {
  const std::string net =
      net_around("type: 'Embed' embed_param { input_dim: 70 num_output: 33 }", {{5000}});
  const Settings unordered{.device = DeviceChoice::gpu};
  const Settings ordered{.device = DeviceChoice::gpu, .deterministic = true};
  EXPECT_LT(relative_difference(SeededNet(net, unordered).run().at("it.0.diff"),
                                SeededNet(net, ordered).run().at("it.0.diff")),
            1e-5);
}

// On a CPU, f32 takes the tuned forms and bf16 the plain ones. Small integers are exact in both.
TEST(CpuValues, TunedFoldingAndPoolingMatchThePlainForms) {
  for (int seed = 0; seed < 40; ++seed) {
    const auto draw = [&](int i, int low, int high) {
      return low + Random{}.fork(seed).below(i, high - low + 1);
    };
    const int64_t kernel = draw(0, 2, 5);
    const std::string net =
        cat("input: 'x' input_dim: [2, ", draw(1, 1, 3), ", ", draw(2, 14, 17), ", ",
            draw(3, 14, 17), "] ",
            "layer { name: 'c' type: 'Convolution' bottom: 'x' top: 'c' convolution_param { "
            "bias_term: false num_output: ",
            draw(4, 8, 19), " kernel_size: ", kernel, " stride: ", draw(5, 1, 3),
            " pad: ", draw(6, 0, 3), " } }",
            "layer { name: 'p' type: 'Pooling' bottom: 'c' top: 'y' top: 'mask' pooling_param { "
            "kernel_size: ",
            draw(7, 2, 4), " stride: ", draw(8, 1, 3), " pad: ", draw(9, 0, 1), " } }");
    std::vector<Arrays> results;
    for (const Precision precision : {Precision::fp32, Precision::bf16}) {
      SeededNet seeded(net, {.device = DeviceChoice::cpu, .precision = precision});
      for (Array* array : {&seeded.inputs.at("x"), &seeded.weights.at("c.0")}) {
        for (float& x : array->values) x = x > 0.3F ? 1 : x < -0.3F ? -1 : 0;
      }
      results.push_back(seeded.run());
    }
    ASSERT_EQ(results[0].at("mask"), results[1].at("mask")) << net;
    ASSERT_EQ(results[0].at("y"), results[1].at("y")) << net;
  }
}

TEST_P(Values, TheTunedLrnMatchesThePlainOne) {
  const auto run = [](const char* beta) {
    return SeededNet(net_around(cat("type: 'LRN' lrn_param { k: 2 alpha: 3 beta: ", beta, " }"),
                                {{2, 24, 3, 3}}),
                     settings())
        .run();
  };
  const Arrays plain = run("0.7500001");
  for (const auto& [name, array] : run("0.75"))
    EXPECT_LT(relative_difference(array, plain.at(name)), 2e-6) << name;
}

TEST_P(Values, BatchNormIsNotSwampedByALargeMean) {
  const Array y = forward("type: 'BatchNorm' batch_norm_param { eps: 0 }",
                          {{{4, 1}, {1e6F - 3, 1e6F + 3, 1e6F + 3, 1e6F - 3}}}, settings())
                      .at("y0");
  EXPECT_LT(relative_difference(y, {{4, 1}, {-1, 1, 1, -1}}), 1e-6);
}

const char* const kBranches =
    "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 4, 5, 5] } } }"
    "layer { name: 'a' type: 'Convolution' bottom: 'x' top: 'a' param { name: 'w' } "
    "convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }"
    "layer { name: 'b' type: 'Convolution' bottom: 'x' top: 'b' param { name: 'w' } "
    "convolution_param { num_output: 4 kernel_size: 3 bias_term: false } }"
    "layer { name: 'ra' type: 'ReLU' bottom: 'a' top: 'a' }"
    "layer { name: 'rb' type: 'ReLU' bottom: 'b' top: 'b' }"
    "layer { name: 'flat' type: 'Flatten' bottom: 'a' top: 'flat' }"
    "layer { name: 'pool' type: 'Pooling' bottom: 'a' top: 'pool' pooling_param { pool: AVE "
    "kernel_size: 2 } }"
    "layer { name: 'f' type: 'InnerProduct' bottom: 'flat' top: 'f' inner_product_param { "
    "num_output: 6 } }"
    "layer { name: 'rf' type: 'ReLU' bottom: 'f' top: 'f' }";

TEST_P(Values, GradientsAddUpOverBranchesAndSharedWeights) {
  EXPECT_EQ(check_net(kBranches, on_gpu()), "");
}

TEST_P(Values, FusedTunedAndPlainRunsAgree) {
  const Arrays plain = SeededNet(kBranches, {.device = GetParam(),
                                             .precision = Precision::fp32,
                                             .deterministic = true,
                                             .fuse = false})
                           .run();
  SeededNet tuned(kBranches, {.device = GetParam(), .precision = Precision::fp32});
  tuned.run();
  for (const auto& [name, array] : tuned.run())
    EXPECT_LT(relative_difference(array, plain.at(name)), 1e-5) << name;
}

TEST_F(ValuesOnGpu, TuningIsKeptOnDiskAndADamagedLineIsTunedAgain) {
  write_job("max_iter: 1");
  const auto lines_after_a_run = [] {
    return std::stoi(shell("MINI_CACHE_DIR=cache mini_time --solver solver.prototxt --device gpu "
                           "--iterations 1 >/dev/null && cat cache/*.* | wc -l")
                         .out);
  };
  const int lines = lines_after_a_run();
  EXPECT_GT(lines, 0);
  EXPECT_EQ(lines_after_a_run(), lines);
  ASSERT_EQ(shell("sed -i '1s/\\t/ /' cache/*.*").status, 0);
  EXPECT_EQ(lines_after_a_run(), lines + 1);
}

// Tuning also times each product with its bias and ReLU in a kernel of their own.
TEST_F(ValuesOnGpu, TunedProductsAgreeWithTheCpuInEveryPrecision) {
  const std::string net =
      net_around(
          "type: 'InnerProduct' inner_product_param { num_output: 64 weight_filler { type: "
          "'xavier' } bias_filler { type: 'gaussian' } }",
          {{32, 48}}) +
      "layer { name: 'z' type: 'Power' bottom: 'y0' top: 'z' }";
  const Array exact = SeededNet(net, {.device = DeviceChoice::cpu}).run().at("z");
  for (const Precision precision : {Precision::tf32, Precision::bf16, Precision::fp16}) {
    SeededNet tuned(net, {.device = DeviceChoice::gpu, .precision = precision, .tune = true});
    EXPECT_LT(relative_difference(tuned.run().at("z"), exact), 1e-2) << name_of(precision);
  }
}

TEST_P(Values, EachLossIsItsFormula) {
  const auto loss = [](const char* layer, const std::vector<Array>& bottoms) {
    return forward(layer, bottoms, settings()).at("y0").values[0];
  };
  const Array x{{2, 2}, {0.5, -2, 0.25, 1}};
  const Array labels{{2}, {0, 0}};
  EXPECT_FLOAT_EQ(loss("type: 'HingeLoss'", {x, labels}), (0.5 + 0 + 0.75 + 2) / 2);
  EXPECT_FLOAT_EQ(loss("type: 'HingeLoss' hinge_loss_param { norm: L2 }", {x, labels}),
                  (0.25 + 0.5625 + 4) / 2);
  EXPECT_FLOAT_EQ(
      loss("type: 'MultinomialLogisticLoss'", {{{2, 2}, {0.5, 0.5, 0.25, 0.75}}, labels}),
      std::log(8) / 2);
  const std::vector<Array> pairs = {{{2, 2}, {1, 2, 3, 4}}, Array::zeros({2, 2}), {{2}, {1, 0}}};
  EXPECT_FLOAT_EQ(loss("type: 'ContrastiveLoss' contrastive_loss_param { margin: 7 }", pairs),
                  (5 + 4) / 4.0);
  EXPECT_FLOAT_EQ(
      loss("type: 'ContrastiveLoss' contrastive_loss_param { margin: 27 legacy_version: true }",
           pairs),
      (5 + 2) / 4.0);
  const Array odds{{1, 2}, {0, std::log(3.0F)}};  // 1/4 and 3/4 by softmax; 1/2 and 3/4 by sigmoid
  EXPECT_NEAR(loss("type: 'InfogainLoss'", {odds, {{1}, {1}}, {{2, 2}, {9, 9, 2, 1}}}),
              2 * std::log(4) - std::log(0.75), 1e-6);
  EXPECT_NEAR(loss("type: 'SigmoidCrossEntropyLoss'", {odds, {{1, 2}, {1, 0}}}), std::log(8), 1e-6);
}

}  // namespace
}  // namespace mini
