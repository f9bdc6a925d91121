// A default never makes training impossible.
#include <gmock/gmock.h>

#include <cmath>

#include "core/base/files.h"
#include "core/train/training_setup.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

using Defaults = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

std::string conv(const std::string& name, const std::string& bottom, const std::string& more = "") {
  return cat("layer { name: '", name, "' type: 'Convolution' bottom: '", bottom, "' top: '", name,
             "' convolution_param { num_output: 4 kernel_size: 1 ", more, " } }\n");
}

std::string layer(const std::string& type, const std::string& bottoms, const std::string& top) {
  return cat("layer { name: '", top, "' type: '", type, "' bottom: [", bottoms, "] top: '", top,
             "' }\n");
}

// The layers lead from x to y. Gives what the log says of their starts.
std::string starts(const std::string& layers) {
  write_file("net.prototxt",
             "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [2, 4, "
             "3, 3] } data_filler { type: 'gaussian' } } }\n" +
                 layers +
                 "layer { name: 'sum' type: 'Reduction' bottom: 'y' top: 'sum' loss_weight: 1 }");
  write_solver("max_iter: 0");
  std::vector<std::string> notes = messages(TrainingSetup({.solver = "solver.prototxt"}).warnings);
  for (std::string& note : notes) {
    if (note.starts_with("with no")) note = note.substr(note.find("start as ") + 9);
  }
  return join(notes, "; ");
}

TEST_F(Defaults, OnlyZerosThatCannotLearnGetAStart) {
  const std::string xavier = "weight_filler { type: 'xavier' }";
  EXPECT_EQ(starts(conv("y", "x")), "");
  EXPECT_EQ(starts(conv("a", "x") + conv("y", "a")), "xavier: a");
  EXPECT_EQ(starts(conv("a", "x") + layer("ReLU", "'a'", "r") + conv("y", "r", xavier)), "msra: a");
  EXPECT_EQ(starts(conv("a", "x") + layer("BatchNorm", "'a'", "n") + layer("ReLU", "'n'", "y")),
            "xavier: a");
  EXPECT_EQ(starts(conv("a", "x") + layer("TanH", "'a'", "t") + conv("y", "t", xavier)), "");
  EXPECT_EQ(starts(conv("a", "x", "bias_filler { value: 0.1 }") + layer("ReLU", "'a'", "y")), "");
  EXPECT_EQ(starts(conv("a", "x") + layer("Eltwise", "'a', 'x'", "s") + layer("ReLU", "'s'", "y")),
            "");
  EXPECT_EQ(starts(conv("a", "x") + conv("b", "x") + layer("Eltwise", "'a', 'b'", "s") +
                   layer("ReLU", "'s'", "y")),
            "xavier: a, b");
  EXPECT_EQ(starts(conv("a", "x", "weight_filler { type: 'constant' }") + conv("y", "a")), "");
  const std::string zeros = "weight_filler { type: 'constant' }";
  EXPECT_EQ(starts(conv("a", "x", zeros) + layer("ReLU", "'a'", "r") + conv("y", "r", xavier)),
            "these weights start at zero, and no gradient can move them: a");
  EXPECT_EQ(
      starts(conv("a", "x", zeros) + layer("Eltwise", "'a', 'x'", "s") + conv("y", "s", zeros)),
      "");
}

TEST_F(Defaults, AnFcnKeepsItsZeroScoresAndItsFrozenUpsamplingIsBilinear) {
  EXPECT_EQ(
      starts(
          conv("score", "x") +
          "layer { name: 'y' type: 'Deconvolution' bottom: 'score' top: 'y' param { lr_mult: 0 } "
          "convolution_param { num_output: 4 kernel_size: 4 stride: 2 bias_term: false } }\n"),
      "bilinear: y");
  train(kCpu);
  const std::vector<float> all = weights_in("run_iter_0.caffemodel").values;
  const auto kernel = [&](int from, int to) {
    return std::vector(&all[20 + 16 * (4 * from + to)], &all[20 + 16 * (4 * from + to) + 4]);
  };
  EXPECT_EQ(std::count(all.begin(), all.begin() + 20, 0), 20);
  EXPECT_THAT(kernel(2, 2), testing::ElementsAre(0.0625, 0.1875, 0.1875, 0.0625));
  EXPECT_THAT(kernel(2, 1), testing::Each(0));
}

TEST_F(Defaults, ANetWithNoFillerAtAllLearnsAndLoadedWeightsStay) {
  write_job("max_iter: 150 test_whole_set: true test_interval: 150");
  for (int i = 0; i < 2; ++i) replace_in("net.prototxt", "weight_filler { type: 'xavier' }", "");
  const std::string log = shell("mini_train --solver solver.prototxt --device cpu --seed 1").err;
  EXPECT_THAT(log, HasSubstr("warning[zero-weights]: with no weight_filler, and no way to learn "
                             "from zeros, these start as msra: conv\n"));
  EXPECT_THAT(log, HasSubstr("accuracy = 1\n"));
  EXPECT_THAT(
      TrainingSetup({.solver = "solver.prototxt", .weights = {"run_iter_150.caffemodel"}}).notes,
      testing::ElementsAre("Loaded 2 layers: conv, score"));
}

TEST_F(Defaults, ASolverThatCouldNotTrainIsRefused) {
  write_job("");
  const std::pair<const char*, const char*> cases[] = {
      {"display: 1", "max_iter is not set, so nothing would be trained"},
      {"max_iter: 9 lr_policy: 'inv' power: 1", "lr_policy \"inv\" needs a gamma"},
      {"max_iter: 9 lr_policy: 'sigmoid' stepsize: 3", "lr_policy \"sigmoid\" needs a gamma"},
      {"max_iter: 9 lr_policy: 'exp' gamma: -0.5", "gamma is -0.5"},
      {"lr_policy: 'cosine'", "lr_policy \"cosine\" needs a max_iter"}};
  for (const auto& [lines, message] : cases) {
    write_solver(lines);
    EXPECT_EQ(error_from([] { train(kCpu); }).message, message);
  }
}

TEST_F(Defaults, AdamWHasMomentumUnlessItIsToldOtherwise) {
  write_job("");
  for (const auto& [given, momentum] : {std::pair("", 0.9F), std::pair("momentum: 0", 0.0F)}) {
    write_file(
        "solver.prototxt",
        cat("net: 'net.prototxt' type: 'AdamW' base_lr: 1 lr_policy: 'fixed' max_iter: 1 ", given));
    EXPECT_EQ(TrainingSetup({.solver = "solver.prototxt"}).spec.rule.optimizer.momentum, momentum);
  }
}

}  // namespace
}  // namespace mini
