// --set, --freeze, epochs, patience and the average of the weights.
#include <gmock/gmock.h>

#include <filesystem>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Variants);

Outcome run(const std::string& flags) {
  return shell("mini_train --solver solver.prototxt " + flags);
}

TEST_P(Variants, SetDoesWhatEditingTheFilesDoes) {
  write_job("max_iter: 4 lr_policy: 'multistep' gamma: 0.5 stepvalue: 1 stepvalue: 3 base_lr: 0.2",
            "", "mirror: true");
  replace_in("net.prototxt", "num_output: 4 kernel_size: 3", "num_output: 6 kernel_size: 3");
  replace_in("net.prototxt", "name: 'score'", "name: 'fc.1' param { lr_mult: 2 }");
  ASSERT_EQ(run(flags()).status, 0);
  const std::string edited = read_file("run_iter_4.caffemodel", "weights");

  write_job("max_iter: 9 clip_gradients: 0.01");
  replace_in("net.prototxt", "name: 'score'", "name: 'fc.1'");
  const Outcome set = run(flags() +
                          "--set max_iter=4 --set lr_policy=multistep --set gamma=0.5 --set "
                          "stepvalue=1,3 --set base_lr=0.2 "
                          "--set clip_gradients= --set conv.convolution_param.num_output=6 --set "
                          "fc.1.param.0.lr_mult=2 "
                          "--set TRAIN:train.transform_param.mirror=true");
  EXPECT_EQ(read_file("run_iter_4.caffemodel", "weights"), edited) << set.err;
  EXPECT_THAT(set.err, HasSubstr("Set on the command line: max_iter=4 lr_policy=multistep"));
  EXPECT_THAT(read_file("run_report.html", "report"), HasSubstr("set on the command line"));
  EXPECT_EQ(shell("mini_test --model net.prototxt --weights run_iter_4.caffemodel --set "
                  "conv.convolution_param.num_output=6" +
                  flags())
                .status,
            0);
}

using ExperimentErrors = InFolder;

TEST_F(ExperimentErrors, NameTheFlag) {
  write_job("max_iter: 4");
  EXPECT_EQ(run("--set base_lr=-1").error(),
            "error[config-invalid]: base_lr is -1\n"
            "  file     --set base_lr=-1\n"
            "  help     set it to a rate such as 0.01\n");
  const std::pair<const char*, const char*> cases[] = {
      {"--set baselr=1",
       "the solver has no field baselr\n  file     --set baselr=1\n  help     did you mean "
       "base_lr?"},
      {"--set base_lr=0,1", "base_lr cannot be 0,1"},
      {"--set 'base_lr=1 max_iter: 2'", "base_lr cannot be 1 max_iter: 2"},
      {"--set solver_mode=TPU", "use one of CPU, GPU"},
      {"--set base_lr", "--set base_lr is not a field with its value"},
      {"--set cnv.x=1", "there is no layer cnv"},
      {"--set conv.num_output=1", "LayerParameter has no field num_output"},
      {"--set conv.param.lr_mult=1", "param is a list of 0 blocks"},
      {"--set conv.convolution_param.num_output=0",
       "conv (Convolution), --set conv.convolution_param.num_output=0"},
      {"--set max_epochs=-1", "max_epochs is -1"},
      {"--set stop_patience=2", "stop_patience has no test to go by"},
      {"--set ema_decay=1", "ema_decay is 1"},
      {"--freeze 'cov*'", "--freeze cov* matches no layer that has weights"}};
  for (const auto& [flags, words] : cases) {
    const Outcome outcome = run(flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.error(), HasSubstr(words));
  }
}

// 40 records in batches of 4, three to an iteration.
TEST_P(Variants, AnEpochCoversTheTrainingSet) {
  write_job(
      "iter_size: 3 max_iter: 10 lr_policy: 'multistep' gamma: 0.5 stepvalue: 4 stepvalue: 8 "
      "warmup_iter: 2");
  ASSERT_EQ(run(flags()).status, 0);
  const Array by_iterations = weights_in("run_iter_10.caffemodel");
  write_solver(
      "iter_size: 3 max_iter: 99 lr_policy: 'multistep' gamma: 0.5 stepvalue_epochs: [1, 2] "
      "warmup_epochs: 0.5 "
      "snapshot_epochs: 2 test_epochs: 1 test_whole_set: true");
  const Outcome outcome = run(flags() + "--set max_epochs=2.5");
  EXPECT_EQ(weights_in("run_iter_10.caffemodel"), by_iterations);
  EXPECT_THAT(outcome.err, HasSubstr("An epoch of 40 records has 4 iterations"));
  EXPECT_THAT(outcome.err, HasSubstr("Iteration 4, Testing net"));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("no-effect")));
  EXPECT_TRUE(std::filesystem::exists("run_iter_8.solverstate"));
}

// The test's labels are all wrong, so its loss soon stops falling.
TEST_P(Variants, PlateausEarlyStoppingAndTheAverageAreExactAcrossAResume) {
  write_job(
      "max_iter: 400 display: 1 snapshot: 1 test_interval: 3 test_whole_set: true lr_policy: "
      "'plateau' gamma: 0.5 "
      "plateau_patience: 2 min_lr: 0.02 stop_patience: 7 ema_decay: 0.7",
      kBatchNorm);
  write_lmdb("test_lmdb", 10, [](int i) {
    return Record{banded_image(i).values, static_cast<float>((i + 1) % 4)};
  });
  const Outcome whole = run(flags() + "--set test_initialization=false");
  ASSERT_THAT(whole.err, HasSubstr("No better test loss for 2 tests: the rate is now 0.025"));
  EXPECT_THAT(whole.err, HasSubstr("lr = 0.02\n"));
  const size_t end = whole.err.find("for 7 tests: ending at iteration ");
  ASSERT_NE(end, std::string::npos);
  const int last = std::stoi(whole.err.substr(end + 33));
  const std::string expected = take_snapshot(cat("run_iter_", last));
  for (const int back : {1, 3, 7, 15}) {
    const Outcome resumed = run(cat(flags(), "--snapshot run_iter_", last - back, ".solverstate"));
    EXPECT_TRUE(take_snapshot(cat("run_iter_", last)) == expected) << back << resumed.err;
  }
}

TEST_P(Variants, TestsAndWeightsFilesHaveTheAverageAndTrainingIsUnchanged) {
  write_job("max_iter: 3 snapshot: 1 test_interval: 3 test_whole_set: true", kBatchNorm);
  ASSERT_EQ(run(flags()).status, 0);
  std::vector<Array> plain;
  for (int i = 1; i <= 3; ++i) plain.push_back(weights_in(cat("run_iter_", i, ".caffemodel")));

  const Outcome averaged = run(flags() + "--set ema_decay=0.2");
  Array expected = weights_in("run_iter_1.caffemodel");
  for (const auto& [i, decay] : {std::pair(1, 2 / 11.0F), std::pair(2, 0.2F)}) {
    for (size_t k = 0; k < expected.values.size(); ++k)
      expected.values[k] = decay * expected.values[k] + (1 - decay) * plain[i].values[k];
  }
  EXPECT_THAT(weights_in("run_iter_3.caffemodel").values,
              testing::Pointwise(testing::FloatNear(1e-6), expected.values));
  const std::string tested =
      shell("mini_test --model net.prototxt --weights run_iter_3.caffemodel" + flags()).err;
  EXPECT_THAT(averaged.err, HasSubstr(tested.substr(tested.find("loss = "), 14)));

  ASSERT_EQ(run(flags() + "--snapshot run_iter_2.solverstate").status, 0);
  EXPECT_EQ(weights_in("run_iter_3.caffemodel"), plain[2]);
}

TEST_P(Variants, FrozenWeightsAndStatisticsStayAndAreCounted) {
  write_job("max_iter: 3 weight_decay: 0.1", kBatchNorm);
  ASSERT_EQ(run(flags()).status, 0);
  std::filesystem::rename("run_iter_3.caffemodel", "start.caffemodel");
  const Outcome outcome = run(flags() + "--weights start.caffemodel --freeze 'c*v' --freeze norm");
  EXPECT_THAT(outcome.err, HasSubstr("629 weights of which 580 are trained"));
  EXPECT_THAT(outcome.err, HasSubstr("Frozen: conv"));
  const std::vector<float> before = weights_in("start.caffemodel").values;
  const std::vector<float> after = weights_in("run_iter_3.caffemodel").values;
  EXPECT_EQ(std::ranges::mismatch(before, after).in1 - before.begin(), 49);
}

}  // namespace
}  // namespace mini
