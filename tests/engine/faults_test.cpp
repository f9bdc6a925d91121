// Faults in the middle of training: what is said, and what is saved.
#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Faults);

// Spoils one record. The run must stop with `expected`, having saved what a clean run saves at
// that iteration, batch-norm statistics included; the process must then be able to train again.
void expect_fault(Settings settings, const std::string& dataset, int bad,
                  const std::function<void(Record&)>& spoil, int iteration,
                  const std::string& expected, const std::string& solver = "") {
  const auto write_data = [&](bool spoilt) {
    write_lmdb(dataset, 40, [&](int i) {
      Record record = banded_image(i);
      record.floats = true;
      if (spoilt && i == bad) spoil(record);
      return record;
    });
  };
  const std::string common = solver + " test_iter: 2 test_interval: 3 max_iter: ";
  const std::string stem = cat("run_iter_", iteration);
  for (const bool debug : {false, true}) {
    SCOPED_TRACE(debug ? "debug" : "release");
    settings.debug = debug;
    write_job(common + "100",
              "layer { name: 'norm' type: 'BatchNorm' bottom: 'conv' top: 'conv' }");
    write_data(true);
    EXPECT_EQ(error_text([&] { train(settings); }), expected);
    const std::string saved = take_snapshot(stem);
    write_data(false);
    write_solver(cat(common, iteration));
    train(settings);
    EXPECT_TRUE(saved == take_snapshot(stem));
  }
}

TEST_P(Faults, ABadLabel) {
  expect_fault(
      settings(), "train_lmdb", 26, [](Record& r) { r.label = 4; }, 6,
      "error[label-out-of-range]: label 4 is outside [0, 4)\n"
      "  layer    loss (SoftmaxWithLoss), net.prototxt:9\n"
      "  blob     label[2], train iteration 6\n"
      "  record   \"record026\" in train_lmdb\n"
      "  because  layer score has num_output: 4 (net.prototxt:8)\n"
      "  help     labels count from 0: set num_output to 5, or give 4 as loss_param.ignore_label\n"
      "  state    no update used this batch; saved run_iter_6.solverstate\n");
}

TEST_P(Faults, ANanInTheFirstOfTwoPasses) {
  expect_fault(
      settings(), "train_lmdb", 33, [](Record& r) { r.values.values[19] = NAN; }, 4,
      "error[non-finite]: data holds NaN\n"
      "  layer    train (Data), net.prototxt:2\n"
      "  blob     data[1, 0, 2, 3], train iteration 4\n"
      "  record   \"record033\" in train_lmdb\n"
      "  help     repair or remove the record, and check the layer's scale and mean\n"
      "  state    no update used this batch; saved run_iter_4.solverstate\n",
      "iter_size: 2");
}

TEST_P(Faults, AnInfinityIsBlamedWhereItBegan) {
  expect_fault(
      settings(), "train_lmdb", 8, [](Record& r) { r.values.values[27] = -INFINITY; }, 2,
      "error[non-finite]: data holds -inf\n"
      "  layer    train (Data), net.prototxt:2\n"
      "  blob     data[0, 0, 3, 3], train iteration 2\n"
      "  record   \"record008\" in train_lmdb\n"
      "  help     repair or remove the record, and check the layer's scale and mean\n"
      "  state    no update used this batch; saved run_iter_2.solverstate\n");
}

TEST_P(Faults, ARecordOfAnotherSize) {
  expect_fault(
      settings(), "train_lmdb", 21,
      [](Record& r) {
        r.values = Array::zeros({1, 8, 9});
      },
      5,
      "error[record-invalid]: the record has the shape [1, 8, 9], and its batch needs [1, 8, 8]\n"
      "  layer    train (Data), net.prototxt:2\n"
      "  when     train iteration 5\n"
      "  record   \"record021\" in train_lmdb\n"
      "  help     resize the images to one size: in a list, with new_height and new_width\n"
      "  state    no update used this batch; saved run_iter_5.solverstate\n");
}

TEST_P(Faults, ABadLabelInATestPass) {
  expect_fault(
      settings(), "test_lmdb", 27, [](Record& r) { r.label = -1; }, 6,
      "error[label-out-of-range]: label -1 is outside [0, 4)\n"
      "  layer    loss (SoftmaxWithLoss), net.prototxt:9\n"
      "  blob     label[2], test iteration 6\n"
      "  record   \"record027\" in test_lmdb\n"
      "  because  layer score has num_output: 4 (net.prototxt:8)\n"
      "  help     labels count from 0: correct the record, or give -1 as loss_param.ignore_label\n"
      "  state    saved run_iter_6.solverstate\n");
}

TEST_P(Faults, TheEarlierOfTwoIsReportedHoweverFarAheadTheHostIs) {
  write_job("max_iter: 100");
  write_lmdb("train_lmdb", 40, [](int i) {
    return i == 20 ? Record{Array::zeros({3, 8, 8})}
                   : Record{banded_image(i).values, i == 19 ? 7.0F : 0};
  });
  const Error error = error_from([] { train(settings()); });
  EXPECT_EQ(error.code, Code::label_out_of_range);
  EXPECT_EQ(error.iteration, 4);
}

TEST_P(Faults, AnIdBeyondTheTableIsBlamedOnEmbed) {
  const std::string layer = "type: 'Embed' embed_param { input_dim: 50 num_output: 2 }";
  EXPECT_EQ(error_text([&] {
              forward(layer, {{{1, 3}, {0, 49, 50}}}, settings());
            }),
            "error[index-out-of-range]: index 50 is outside [0, 50)\n"
            "  layer    it (Embed), net.prototxt:1\n"
            "  blob     x0[0, 2], train iteration 0\n"
            "  because  layer it has input_dim: 50 (net.prototxt:1)\n"
            "  help     indices count from 0: set input_dim to at least 51\n");
}

TEST_P(Faults, ReleaseModeFindsAValueOutsideADomainByReplay) {
  EXPECT_EQ(error_text([] {
              forward("type: 'Log'", {{{2, 2}, {1, 2, -0.5, 3}}}, settings());
            }),
            "error[value-out-of-range]: -0.5 is outside [0, inf]\n"
            "  layer    it (Log), net.prototxt:1\n"
            "  blob     x0[1, 0], train iteration 0\n"
            "  help     a logarithm needs shift + scale * x to be positive: check the data, or set "
            "log_param.shift\n");
}

TEST_P(Faults, NoReluOrMaximumHidesANan) {
  for (const char* layer :
       {"type: 'Convolution' convolution_param { num_output: 8 kernel_size: 1 }",
        "type: 'InnerProduct' inner_product_param { num_output: 8 }",
        "type: 'Pooling' pooling_param { kernel_size: 2 }",
        "type: 'Dropout' dropout_param { dropout_ratio: 0.99 }"}) {
    for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
      Array x = Array::zeros({8, 8, 2, 2});
      x.values[5] = NAN;
      const std::string with_relu =
          cat(layer, " } layer { name: 'relu' type: 'ReLU' bottom: 'y0' top: 'y0'");
      EXPECT_EQ(error_from([&] {
                  forward(with_relu, {x}, {.device = GetParam(), .precision = precision});
                }).code,
                Code::non_finite)
          << layer;
    }
  }
}

TEST_P(Faults, AnOverflowInAFusedStepIsPinnedOnItsOwnLayer) {
  const std::string layers =
      "type: 'InnerProduct' inner_product_param { num_output: 2 weight_filler { value: 1e30 } } }"
      "layer { name: 'relu' type: 'ReLU' bottom: 'y0' top: 'z'";
  for (const bool debug : {false, true}) {
    const Error error = error_from([&] {
      forward(layers, {{{2, 1}, {1, 1e30F}}}, settings(debug));
    });
    EXPECT_EQ(std::tuple(error.layer, error.message), std::tuple("it", "y0 holds inf"));
    EXPECT_EQ(error.index, (std::vector<int64_t>{1, 0}));
  }
}

// On a GPU, a formula's kernel hashes its top itself, and only raises a flag for the probe.
TEST_P(Faults, AnOverflowFarIntoTheTopOfAFormulaIsPlaced) {
  const std::string layers =
      "type: 'Power' power_param { power: 2 } } layer { name: 'softmax' type: 'Softmax' bottom: "
      "'y0' top: 'z'";
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    Array x = Array::zeros({1201, 999});
    std::ranges::fill(x.values, 0.5F);
    const Settings debug{.device = GetParam(), .debug = true, .precision = precision};
    forward(layers, {x}, debug);
    x.values.back() = 1e30F;
    const Error error = error_from([&] { forward(layers, {x}, debug); });
    EXPECT_EQ(error.code, Code::non_finite);
    EXPECT_EQ(error.index, (std::vector<int64_t>{1200, 998})) << name_of(precision);
    if (precision != Precision::fp16) {
      EXPECT_EQ(std::tuple(error.layer, error.message), std::tuple("it", "y0 holds inf"));
    }
  }
}

TEST_P(Faults, ATestNetThatDoesNotFitIsFoundBeforeTraining) {
  write_job("max_iter: 9 test_iter: 1 test_interval: 5 test_initialization: false snapshot: 1");
  std::string net = read_file("net.prototxt", "net");
  write_file("net.prototxt", net.replace(net.find("batch_size: 5"), 13, "batch_size: 268435456"));
  const Error error = error_from([] { train(settings()); });
  EXPECT_EQ(std::tuple(error.code, error.phase, error.iteration),
            std::tuple(Code::out_of_memory, "test", std::nullopt));
  EXPECT_TRUE(error.help.starts_with("set the test net's batch_size to ")) << error.help;
}

}  // namespace
}  // namespace mini
