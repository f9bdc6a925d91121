// From options to a net: what is refused, and how.
#include <numeric>

#include "core/config/prototxt.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

TEST(Net, ReportsIndependentProblemsAtOnceAndNotTheirEchoes) {
  EXPECT_EQ(problems_in("layer { name: 'a' type: 'Relu' bottom: 'x' top: 'a' }\n"
                        "layer { name: 'echo' type: 'ReLU' bottom: 'a' top: 'e' }\n"
                        "layer { name: 'b' type: 'Convolution' bottom: 'x' top: 'pool1'\n"
                        "  convolution_param { num_output: 2 kernel_size: 3 stride: 0 } }\n"
                        "layer { name: 'c' type: 'ReLU' bottom: 'y' top: 'c' }\n"),
            "error[unknown-layer]: there is no layer type \"Relu\"\n"
            "  layer    a (Relu), net.prototxt:2\n"
            "  help     did you mean ReLU?\n"
            "error[config-invalid]: stride is 0\n"
            "  layer    b (Convolution), net.prototxt:5\n"
            "  help     set it between 1 and 16777216\n"
            "error[unknown-blob]: there is no blob \"y\"\n"
            "  layer    c (ReLU), net.prototxt:6\n"
            "  blob     y\n"
            "  help     a blob is a top of an earlier layer in the same phase\n");
}

TEST(Net, GivesBothShapesWhenAMaskDoesNotFitItsPrediction) {
  EXPECT_EQ(error_text([] {
              net_from(net_around("type: 'SigmoidCrossEntropyLoss'", {{4, 2, 6, 6}, {4, 1, 6, 6}}));
            }),
            "error[shape-mismatch]: the targets have the shape [4, 1, 6, 6], and the prediction "
            "[4, 2, 6, 6]\n"
            "  layer    it (SigmoidCrossEntropyLoss), net.prototxt:1\n"
            "  blob     x1\n"
            "  help     a sigmoid loss takes one output for each target: for a 0/1 mask set "
            "num_output to 1, or use SoftmaxWithLoss\n");
}

TEST(Net, RefusesWhatCannotWork) {
  const std::pair<const char*, Code> cases[] = {
      {"type: 'Convolution' convolution_param { num_output: 2 kernel_size: 9 }",
       Code::shape_mismatch},
      {"type: 'Convolution' convolution_param { kernel_size: 3 }", Code::config_invalid},
      {"type: 'Convolution' convolution_param { num_output: 4 kernel_size: 3 group: 2 }",
       Code::config_invalid},
      {"type: 'Convolution' convolution_param { num_output: 4 kernel_size: [3, 3, 3] }",
       Code::config_invalid},
      {"type: 'Convolution' convolution_param { num_output: 4 kernel_h: 3 }", Code::config_invalid},
      {"type: 'Pooling' pooling_param { kernel_size: 2 pad: 2 }", Code::config_invalid},
      {"type: 'Pooling' pooling_param { kernel_size: 12 }", Code::shape_mismatch},
      {"type: 'InnerProduct' inner_product_param { num_output: 2 axis: 4 }", Code::shape_mismatch},
      {"type: 'InnerProduct' inner_product_param { num_output: 4000000000 }", Code::size_overflow},
      {"type: 'InnerProduct' inner_product_param { num_output: 2 weight_filler { type: 'xaver' } }",
       Code::config_invalid},
      {"type: 'Embed' embed_param { num_output: 1 input_dim: 16777217 }", Code::size_overflow},
      {"type: 'Dropout' dropout_param { dropout_ratio: 1 }", Code::config_invalid},
      {"type: 'Dropout' dropout_param { dropout_ratio: nan }", Code::config_invalid},
      {"type: 'Reshape' reshape_param { shape { dim: [5, -1] } }", Code::shape_mismatch},
      {"type: 'ReLU' bottom: 'x0'", Code::config_invalid},
      {"type: 'ReLU' top: 'more'", Code::config_invalid},
      {"type: 'ReLU' loss_weight: [1, 2]", Code::config_invalid},
      {"type: 'ReLU' include { phase: TRAIN } exclude { phase: TEST }", Code::config_invalid},
      {"type: 'SoftmaxWithLoss'", Code::config_invalid},
  };
  for (const auto& one : cases) {
    const Error error = error_from([&] { net_from(net_around(one.first, {{2, 3, 8, 8}})); });
    EXPECT_EQ(error.code, one.second) << one.first;
    EXPECT_EQ(error.layer, "it") << one.first;
  }
}

TEST(Net, WarnsOfAnOptionWithNoEffectButNotOfAHint) {
  const Net net = net_from(kInput +
                           "layer { name: 'r' type: 'ReLU' bottom: 'x' top: 'x'\n relu_param { "
                           "engine: CUDNN }\n dropout_param {} }");
  EXPECT_EQ(messages(net.warnings),
            std::vector<std::string>{"net.prototxt:4: dropout_param has no effect on layer r"});
}

TEST(Net, MakesANewValueOfAnInPlaceTopAndRefusesAnyOtherRepeat) {
  const Net net = net_from(kInput + "layer { name: 'r' type: 'ReLU' bottom: 'x' top: 'x' }");
  EXPECT_EQ(net.outputs, std::vector{1});
  EXPECT_EQ(net.value_named("x"), 1);
  EXPECT_EQ(error_from([] { net_from(kInput + kInput); }).message,
            "the top x is also made by layer in (net.prototxt:1)");
}

TEST(Net, SelectsLayersByPhaseStageAndLevel) {
  const Options text = parse_prototxt(
      Prototxt::net,
      "layer { name: 'a' include { phase: TRAIN } } layer { name: 'b' exclude { stage: 's' } }"
      "layer { name: 'c' include { min_level: 1 max_level: 2 not_stage: 't' } }",
      "");
  const auto names = [&](const NetState& state) {
    std::string all;
    for (const LayerSpec& spec : select_layers(text, state)) all += spec.name;
    return all;
  };
  EXPECT_EQ(names({Phase::train}), "ab");
  EXPECT_EQ(names({Phase::test, 2, {"s"}}), "c");
  EXPECT_EQ(names({Phase::test, 3}), "b");
  EXPECT_EQ(names({Phase::test, 1, {"t"}}), "b");
}

TEST(Net, ReadsTheOldForms) {
  const Net net = net_from(
      "input: 'x' input_dim: [1, 2, 3, 4]\n"
      "layers { name: 'f' type: INNER_PRODUCT bottom: 'x' top: 'f' blobs_lr: [0, 2] "
      "inner_product_param { num_output: 5 } }");
  EXPECT_EQ(net.params[0].format.shape, (Shape{5, 24}));
  EXPECT_FALSE(net.params[0].learns());
  EXPECT_EQ(net.params[1].lr_mult, 2);
}

TEST(Fillers, HaveCaffesSpreads) {
  const auto deviation = [](const std::string& filler) {
    const Net net = net_from(net_around(
        "type: 'Convolution' convolution_param { num_output: 200 kernel_size: 5 weight_filler { " +
            filler + " } }",
        {{1, 8, 5, 5}}));
    const std::vector<float> values = net.params[0].filler.values({}, 40000);
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 40000);
  };
  EXPECT_EQ(deviation("value: 3"), 3);
  EXPECT_NEAR(deviation("type: 'xavier'") / std::sqrt(1.0 / 200), 1, 0.02);
  EXPECT_NEAR(deviation("type: 'msra' variance_norm: FAN_OUT") / std::sqrt(2.0 / 5000), 1, 0.02);
  EXPECT_NEAR(deviation("type: 'uniform' min: -3 max: 3") / std::sqrt(3.0), 1, 0.02);
  EXPECT_NEAR(deviation("type: 'gaussian' std: 2 sparse: 50"), 1, 0.04);
  EXPECT_NEAR(deviation("type: 'positive_unitball'") * 200 / std::sqrt(4.0 / 3), 1, 0.02);
  EXPECT_EQ((Filler{.kind = Filler::Kind::bilinear, .span = 3}.values({}, 9)),
            (std::vector<float>{0.25, 0.5, 0.25, 0.5, 1, 0.5, 0.25, 0.5, 0.25}));
}

}  // namespace
}  // namespace mini
