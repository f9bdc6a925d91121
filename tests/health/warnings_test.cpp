// Runs that would finish and be useless, and honest ones that look as if they might.
#include "core/base/warnings.h"

#include <gmock/gmock.h>

#include "core/api/embedding.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

MINI_ON_EACH_DEVICE(Health);
using Warned = InFolder;

const std::string kTested = "test_whole_set: true test_interval: 300 test_initialization: false ";
const std::string kLong = kTested + "max_iter: 300 base_lr: 0.02 ";
const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

// The text of all that a run warns of.
std::string warned(const Settings& settings = kCpu, const std::vector<std::string>& weights = {}) {
  const auto warnings = std::make_shared<Warnings>();
  warnings->listen();
  warnings->choose({"files-moved"}, {});
  const auto silence = redirect_log([](std::string_view /*line*/, const Report* /*warning*/) {});
  train(settings, "", weights);
  std::string text;
  for (const Report& warning : warnings->given()) text += warning.text();
  return text;
}

void rewrite(const std::string& path, int count, const std::function<Record(int)>& record) {
  ASSERT_EQ(shell("rm -rf " + path).status, 0);
  write_lmdb(path, count, record);
}

TEST_F(Warned, OfWeightsThatNoGradientReaches) {
  write_job("max_iter: 1");
  replace_in("net.prototxt", "convolution_param", "param { lr_mult: 0 } convolution_param");
  EXPECT_EQ(warned(),
            "warning[no-gradient]: training will never change the weights of conv\n"
            "  layer    conv (Convolution), net.prototxt:4\n"
            "  because  lr_mult is 0\n"
            "  help     remove the lr_mult, or load trained weights under this layer's name\n");
  write_net();
  replace_in("net.prototxt", "inner_product_param", "propagate_down: false inner_product_param");
  EXPECT_THAT(warned(), HasSubstr("  because  no gradient leads back here from any loss\n"));
}

TEST_F(Warned, OfSquashedScoresThroughAReshape) {
  write_job("max_iter: 1");
  replace_in(
      "net.prototxt", "layer { name: 'loss'",
      "layer { name: 'squash' type: 'Sigmoid' bottom: 'score' top: 'score' }\n"
      "layer { name: 'flat' type: 'Flatten' bottom: 'score' top: 'score' }\nlayer { name: 'loss'");
  EXPECT_EQ(warned(),
            "warning[squashed-scores]: layer loss wants raw scores, and squash squashes them into "
            "[0, 1]\n"
            "  layer    squash (Sigmoid), net.prototxt:9\n"
            "  because  SoftmaxWithLoss applies a Softmax itself\n"
            "  help     remove squash, or give the loss that layer's bottom\n");
}

TEST_F(Warned, OfBatchNormWithoutStatistics) {
  write_job("max_iter: 1",
            "layer { name: 'norm' type: 'BatchNorm' bottom: 'conv' top: 'conv' batch_norm_param { "
            "use_global_stats: true } }");
  EXPECT_THAT(
      warned(),
      StartsWith(
          "warning[batchnorm-statistics]: the layer trains on stored statistics, and has none\n"));
  write_net(
      cat("layer { name: 'pool' type: 'Pooling' bottom: 'conv' top: 'conv' pooling_param { "
          "global_pooling: true } }",
          kBatchNorm));
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 1");
  EXPECT_THAT(
      warned(),
      StartsWith("warning[batchnorm-statistics]: the layer has one value for each channel"));
}

TEST_F(Warned, OfAScheduleInEpochs) {
  write_job("max_iter: 100 lr_policy: 'multistep' gamma: 0.1 stepvalue: [4, 8]");
  EXPECT_THAT(
      warned(),
      StartsWith(
          "warning[rate-vanishes]: the rate is down from 0.05 to 0.0005 at iteration 15 of 100\n"));
  write_solver("max_iter: 200 lr_policy: 'inv' gamma: 1 power: 1");
  EXPECT_THAT(warned(), StartsWith("warning[rate-vanishes]"));
  write_solver("max_iter: 100 lr_policy: 'step' gamma: 0.1 stepsize: 22");
  EXPECT_EQ(warned(), "");
}

TEST_F(Warned, OfTestsThatSayLittle) {
  write_job("max_iter: 1 test_iter: 2 test_interval: 1");
  EXPECT_THAT(
      warned(),
      StartsWith("warning[test-coverage]: a test reads 10 of the 40 records of test_lmdb\n"));
  write_solver(kTested + "max_iter: 1");
  replace_in("net.prototxt", "scale: 0.00390625", "scale: 1");
  EXPECT_THAT(warned(), HasSubstr("           test has scale: 1 and no mean_value or mean_file\n"));
  write_net();
  rewrite("test_lmdb", 40, [](int i) { return banded_image(i % 2 == 0 ? 39 - i : 100 + i); });
  EXPECT_THAT(
      warned(),
      StartsWith(
          "warning[test-leak]: 20 of 40 test records that were compared are also in train_lmdb\n"));
  rewrite("test_lmdb", 40, [](int i) { return banded_image(100 + i); });
  rewrite("train_lmdb", 40, [](int i) { return banded_image(i / 3 * 4 + i % 3); });
  EXPECT_THAT(
      warned(),
      StartsWith(
          "warning[class-missing]: the test set has the class 3, which training never sees\n"));
}

TEST_F(Warned, OfDataThatTeachesNothing) {
  write_job("max_iter: 1");
  rewrite("train_lmdb", 200, [](int i) { return banded_image(i % 50 * 4 + i / 50); });
  EXPECT_THAT(warned(),
              StartsWith("warning[data-sorted]: the records come in long runs of one class\n"));
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 4 shuffle: true");
  EXPECT_EQ(warned(), "");
  rewrite("train_lmdb", 40, [](int i) { return banded_image(4 * i); });
  EXPECT_THAT(warned(),
              StartsWith("warning[labels-constant]: every label that the loss counts is 0\n"));
  rewrite("train_lmdb", 40, [](int i) {
    return Record{Array::zeros({1, 8, 8}), static_cast<float>(i % 4)};
  });
  EXPECT_THAT(
      warned(),
      StartsWith("warning[input-range]: all 40 records that were sampled give the same data\n"));
}

TEST_F(Warned, OfSortedRowsInAnHdf5File) {
  Array x = Array::zeros({120, 2});
  Array labels = Array::zeros({120});
  for (int i = 0; i < 120; ++i)
    x.values[2 * i] = static_cast<float>(i) / 100, labels.values[i] = i < 60 ? 0 : 1;
  write_hdf5("rows.h5", {{"x", x}, {"label", labels}});
  write_file("net.prototxt",
             "layer { name: 'rows' type: 'HDF5Data' top: 'x' top: 'label' hdf5_data_param { "
             "source: 'rows.h5' batch_size: 4 } }\n"
             "layer { name: 'score' type: 'InnerProduct' bottom: 'x' top: 'score' "
             "inner_product_param { num_output: 2 } }\n"
             "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: "
             "'loss' }\n");
  write_solver("max_iter: 1");
  EXPECT_THAT(warned(), HasSubstr("  help     set shuffle: true in hdf5_data_param\n"));
}

TEST_P(Health, ADeadLayerComesWithItsLikeliestCause) {
  write_job(kLong + "weight_decay: 4");
  EXPECT_THAT(warned(settings()),
              testing::ContainsRegex(
                  "^warning.dead-layer.(.|\n)*  because  weight_decay is 4, and by iteration"));
  write_solver(kLong);
  replace_in("net.prototxt", "kernel_size: 3", "kernel_size: 3 bias_filler { value: -10 }");
  const std::string text = warned(settings());
  EXPECT_THAT(text, StartsWith("warning[dead-layer]: the output is zero for every input: its "
                               "spread is 0, and was up to 0\n"
                               "  layer    relu (ReLU), net.prototxt:5\n"
                               "  blob     conv, train iteration 16\n"));
  EXPECT_THAT(text, HasSubstr("  because  the likeliest cause is dead-layer"));
}

TEST_P(Health, ALossThatStaysIsExplainedOrSaidToHaveNoCause) {
  write_job("max_iter: 300 base_lr: 1e-7");
  EXPECT_THAT(warned(settings()),
              testing::ContainsRegex("^warning.no-progress.(.|\n)*  help     raise base_lr"));
  write_solver("max_iter: 300 base_lr: 0.002");
  rewrite("train_lmdb", 999, [](int i) {
    return Record{banded_image(4 * i).values, static_cast<float>(i % 4)};
  });
  replace_in("net.prototxt", "num_output: 4 weight_filler { type: 'xavier' }",
             "num_output: 4 weight_filler { type: 'gaussian' std: 0.03 }");
  EXPECT_THAT(warned(settings()),
              HasSubstr("  because  the measurements of the layers point to no cause\n"));
}

TEST_P(Health, ARunThatDivergesGetsACause) {
  write_job("max_iter: 300 base_lr: 3");
  replace_in("net.prototxt", "type: 'ReLU'", "type: 'Power'");
  const Error error = error_from([&] { warned(settings()); });
  EXPECT_EQ(error.code, Code::non_finite);
  EXPECT_THAT(error.because, testing::ContainsRegex(
                                 "the loss grew from .*\none update changed a layer's weights by"));
}

TEST_P(Health, ClassesThatTheTestNumbersOtherwise) {
  write_job(kLong);
  rewrite("test_lmdb", 40, [](int i) {
    return Record{banded_image(100 + i).values, static_cast<float>(i % 4 < 2 ? 1 - i % 4 : i % 4)};
  });
  EXPECT_THAT(warned(settings()), HasSubstr("the net answers most of class 0 as 1, 1 as 0\n"));
}

TEST_P(Health, MeasuringLeavesTheBitsAlone) {
  write_job(kLong, kBatchNorm);
  const auto run = [](const char* more) {
    EXPECT_EQ(shell(cat("mini_train --solver solver.prototxt", flags(), more)).status, 0);
    return take_snapshot("run_iter_300");
  };
  EXPECT_TRUE(run("") == run(" --allow all"));
}

TEST_P(Health, FineTuningFromZerosAndALongWarmUpAreHonest) {
  write_job(kLong, kBatchNorm);
  EXPECT_EQ(warned(settings()), "");
  ASSERT_EQ(shell("mv run_iter_300.caffemodel trained.caffemodel").status, 0);
  replace_in("net.prototxt", "convolution_param",
             "param { lr_mult: 0 } param { lr_mult: 0 } convolution_param");
  replace_in("net.prototxt", "type: 'BatchNorm'",
             "type: 'BatchNorm' batch_norm_param { use_global_stats: true }");
  EXPECT_EQ(warned(settings(), {"trained.caffemodel"}), "");
  write_net(
      "layer { name: 'branch' type: 'Convolution' bottom: 'conv' top: 'branch' convolution_param { "
      "num_output: 4 kernel_size: 1 weight_filler { type: 'xavier' } } }"
      "layer { name: 'gate' type: 'Scale' bottom: 'branch' top: 'branch' scale_param { filler { "
      "value: 0 } } }"
      "layer { name: 'sum' type: 'Eltwise' bottom: 'conv' bottom: 'branch' top: 'sum' }"
      "layer { name: 'again' type: 'ReLU' bottom: 'sum' top: 'conv2' }");
  replace_in("net.prototxt", "bottom: 'conv' top: 'conv' dropout",
             "bottom: 'conv2' top: 'conv2' dropout");
  replace_in("net.prototxt", "bottom: 'conv' top: 'score'", "bottom: 'conv2' top: 'score'");
  replace_in("net.prototxt", "num_output: 4 weight_filler { type: 'xavier' }",
             "num_output: 4 weight_filler { type: 'constant' }");
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    write_solver(kTested + "max_iter: 600 base_lr: 0.02 warmup_iter: 280");
    EXPECT_EQ(warned({.device = GetParam(), .precision = precision, .deterministic = true}), "");
  }
}

TEST_P(Health, ImbalanceAndEmptyMasksAreHonest) {
  write_job(kLong);
  rewrite("train_lmdb", 999, [](int i) { return banded_image(4 * i + (i % 100 == 99 ? 1 : 0)); });
  rewrite("test_lmdb", 40, [](int i) { return banded_image(4000 + 4 * i + i % 2); });
  EXPECT_EQ(warned(settings()), "");
  write_segmentation("max_iter: 20", [](int i, Record& /*image*/, Record& mask) {
    mask.values = Array::zeros(mask.values.shape);
    mask.values.values[0] = i % 25 == 24 ? 1 : 0;
  });
  EXPECT_EQ(warned(settings()), "");
}

TEST_P(Health, AnAutoencoderAndSortedSequencesAreHonest) {
  write_job("max_iter: 300 base_lr: 0.01");
  rewrite("train_lmdb", 200, [](int i) { return banded_image(i % 50 * 4 + i / 50); });
  const std::string data =
      "layer { name: 'train' type: 'Data' top: 'data' top: 'label' transform_param { scale: 0.004 "
      "} data_param { source: 'train_lmdb' batch_size: 4 } }\n";
  write_file(
      "net.prototxt",
      data +
          "layer { name: 'unused' type: 'Silence' bottom: 'label' }"
          "layer { name: 'flat' type: 'Flatten' bottom: 'data' top: 'flat' }"
          "layer { name: 'code' type: 'InnerProduct' bottom: 'data' top: 'code' "
          "inner_product_param { num_output: 8 weight_filler { type: 'xavier' } } }"
          "layer { name: 'squash' type: 'Sigmoid' bottom: 'code' top: 'code' }"
          "layer { name: 'out' type: 'InnerProduct' bottom: 'code' top: 'out' inner_product_param "
          "{ num_output: 64 weight_filler { type: 'xavier' } } }"
          "layer { name: 'pixels' type: 'Sigmoid' bottom: 'out' top: 'out' }"
          "layer { name: 'loss' type: 'EuclideanLoss' bottom: 'out' bottom: 'flat' top: 'loss' }");
  EXPECT_EQ(warned(settings()), "");
  write_file("net.prototxt",
             data +
                 "layer { name: 'steps' type: 'Reshape' bottom: 'data' top: 'steps' reshape_param "
                 "{ shape { dim: [4, 1, 64] } } }"
                 "layer { name: 'cont' type: 'DummyData' top: 'cont' dummy_data_param { shape { "
                 "dim: [4, 1] } data_filler { value: 1 } } }"
                 "layer { name: 'rnn' type: 'LSTM' bottom: 'steps' bottom: 'cont' top: 'h' "
                 "recurrent_param { num_output: 8 weight_filler { type: 'xavier' } } }"
                 "layer { name: 'score' type: 'InnerProduct' bottom: 'h' top: 'score' "
                 "inner_product_param { num_output: 4 weight_filler { type: 'xavier' } } }"
                 "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' "
                 "top: 'loss' }");
  EXPECT_EQ(warned(settings()), "");
}

TEST_F(Warned, OnceAndAgainAtTheEndUnlessAllowedOrDenied) {
  write_job("max_iter: 1 test_iter: 2 test_interval: 1");
  const std::string command = "mini_train --solver solver.prototxt --device cpu ";
  EXPECT_THAT(shell(command).err,
              HasSubstr("]   [test-coverage] a test reads 10 of the 40 records"));
  EXPECT_THAT(shell(command + "--allow test-coverage").err,
              testing::Not(HasSubstr("test-coverage")));
  const Outcome denied = shell(command + "--deny all --allow files-moved");
  EXPECT_EQ(denied.status, 3);
  EXPECT_THAT(denied.error(), StartsWith("error[test-coverage]: a test reads"));
  EXPECT_EQ(shell(command + "--allow test-covrage").error(),
            "error[usage]: there is no warning \"test-covrage\"\n  help     did you mean "
            "test-coverage?\n");
  const Outcome checked = shell("mini_check --solver solver.prototxt");
  EXPECT_THAT(checked.err, StartsWith("warning[test-coverage]"));
  EXPECT_THAT(checked.out, testing::EndsWith("No error, but 1 warning\n"));
}

TEST_F(Warned, AWarningThatIsDeniedInTheMiddleOfARunSavesIt) {
  write_job("max_iter: 300");
  replace_in("net.prototxt", "kernel_size: 3", "kernel_size: 3 bias_filler { value: -10 }");
  const Outcome outcome =
      shell("mini_train --solver solver.prototxt --device cpu --deny dead-layer");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.error(), testing::EndsWith("  state    saved run_iter_17.solverstate\n"));
}

TEST_F(Warned, ProgramsGetEachTrainersOwn) {
  write_job("max_iter: 300");
  Trainer healthy("solver.prototxt", {}, kCpu);
  replace_in("net.prototxt", "kernel_size: 3", "kernel_size: 3 bias_filler { value: -10 }");
  Trainer dead("solver.prototxt", {}, kCpu);
  Settings strict = kCpu;
  strict.deny = {"dead-layer"};
  Trainer stopped("solver.prototxt", {}, strict);
  for (int i = 0; i < 17; ++i) {
    for (Trainer* trainer : {&dead, &healthy, &stopped}) trainer->step();
  }
  EXPECT_TRUE(healthy.warnings().empty());
  ASSERT_EQ(dead.warnings().size(), 1U);
  EXPECT_EQ(dead.warnings()[0].code, Code::dead_layer);
  EXPECT_EQ(error_from([&] { stopped.step(); }).code, Code::dead_layer);
  EXPECT_EQ(stopped.iteration(), 17);
}

}  // namespace
}  // namespace mini
