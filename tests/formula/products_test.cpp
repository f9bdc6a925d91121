// Large products: their padding, and their losses in chunks.
#include <gmock/gmock.h>

#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

MINI_ON_EACH_DEVICE(Products);

std::string vocabulary_net(const std::string& of_product, const std::string& of_loss = "") {
  return cat(
      "input: 'x' input_shape { dim: [3, 1400, 8] } input: 'y' input_shape { dim: [3, 1400] } "
      "layer { name: 'head' type: 'InnerProduct' bottom: 'x' top: 'scores' inner_product_param { "
      "axis: 2 ",
      of_product,
      " } } layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'scores' bottom: 'y' top: 'loss' "
      "softmax_param { axis: 2 } ",
      of_loss, " }");
}

void expect_as_unfused(const std::string& net, const Settings& settings, const std::string& in_plan,
                       double tolerance) {
  SeededNet fused(net, settings);
  EXPECT_THAT(fused.model.runner().plan().str(), HasSubstr(in_plan));
  const Arrays found = fused.run();
  for (const auto& [name, array] :
       SeededNet(net, {.device = DeviceChoice::cpu, .fuse = false}).run())
    EXPECT_LT(relative_difference(found.at(name), array), tolerance) << name << " of " << net;
}

TEST_P(Products, ALossInChunksGivesWhatTheWholeScoresDo) {
  std::string weights = "loss_weight: 2 loss_param { ignore_label: 3";
  for (int c = 0; c < 1027; ++c) weights += cat(" class_weight: ", c % 5);
  const std::pair<const char*, std::string> nets[] = {
      {"num_output: 1027", weights + " }"},
      {"num_output: 8201 transpose: true bias_term: false", ""},
      {"num_output: 1024", "loss_param { normalization: BATCH_SIZE }"}};
  const Precision precisions[] = {Precision::fp32, Precision::fp16, Precision::bf16};
  for (int i = 0; i < 3; ++i) {
    Settings how = settings(true);
    how.precision = precisions[i];
    expect_as_unfused(vocabulary_net(nets[i].first, nets[i].second), how,
                      "head+loss forward in chunks", i == 0 ? 1e-4 : 0.02);
  }
}

TEST(ChunkedLoss, ScoresThatAnyoneElseReadsStayWhole) {
  const std::string net = vocabulary_net("num_output: 1027");
  EXPECT_THAT(plan_from(net_from(net)).str(), Not(HasSubstr("scores")));
  for (const std::string& other :
       {net + " layer { name: 'best' type: 'ArgMax' bottom: 'scores' top: 'best' }",
        vocabulary_net("num_output: 1027", "top: 'probabilities'"),
        vocabulary_net("num_output: 1027", "loss_param { label_smoothing: 0.1 }")})
    EXPECT_THAT(plan_from(net_from(other)).str(), Not(HasSubstr("in chunks")));
}

TEST_P(Products, TakeTheBiasAndGeluOnTheWay) {
  Settings how = settings(true);
  how.precision = Precision::bf16;
  for (const int outputs : {64, 13}) {
    expect_as_unfused(
        cat("input: 'x' input_shape { dim: [4, 10, 32] } layer { name: 'up' type: 'InnerProduct' "
            "bottom: 'x' top: 'a' inner_product_param { axis: 2 num_output: ",
            outputs,
            " } } "
            "layer { name: 'act' type: 'GELU' bottom: 'a' top: 'b' gelu_param { tanh: true } }"),
        how, cat("-> a bf16[40, ", outputs, "], b bf16"), 0.02);
  }
}

TEST_P(Products, OddSizesArePaddedInSixteenBits) {
  Settings how = settings(true);
  how.precision = Precision::bf16;
  for (const char* transpose : {"false", "true"}) {
    expect_as_unfused(
        net_around(cat("type: 'InnerProduct' inner_product_param { num_output: 515 transpose: ",
                       transpose, " }"),
                   {{513, 523}}),
        how, "bf16[513, 528]", 0.02);
  }
}

}  // namespace
}  // namespace mini
