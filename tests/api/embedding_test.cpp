#include <gmock/gmock.h>
#include <mini.h>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Embedding);

void write_nets() {
  const std::string layers =
      "layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [2, 2] } } }\n"
      "layer { name: 'score' type: 'InnerProduct' bottom: 'x' top: 'score' inner_product_param { "
      "num_output: 2 } }\n";
  write_file("deploy.prototxt",
             layers + "layer { name: 'p' type: 'Softmax' bottom: 'score' top: 'p' }");
  write_file(
      "net.prototxt",
      layers +
          "layer { name: 'y' type: 'Input' top: 'y' input_param { shape { dim: 2 } } }\n"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'y' top: 'loss' }");
  write_solver("base_lr: 0.5");
}

const Arrays kBatch = {{"x", {{3, 2}, {1, 0, 0, 1, 2, 0}}}, {"y", {{3}, {0, 1, 0}}}};

TEST_P(Embedding, AProgramTrainsFromMemorySavesAndPredicts) {
  write_nets();
  Trainer trainer("solver.prototxt", {}, settings());
  EXPECT_NEAR(trainer.step({kBatch}), std::log(2), 1e-6);
  while (trainer.iteration() < 30) trainer.step({kBatch});
  EXPECT_EQ(trainer.save(), "run_iter_30.solverstate");
  EXPECT_EQ(Trainer("solver.prototxt", {.snapshot = "auto"}, settings()).step({kBatch}),
            trainer.step({kBatch}));

  Network network("deploy.prototxt", {"run_iter_30.caffemodel"}, settings());
  EXPECT_THAT(network.forward({{"x", {{1, 2}, {0, 1}}}}).at("p").values,
              testing::Pointwise(testing::FloatNear(0.01), {0, 1}));
  EXPECT_EQ(network.forward({{"x", Array::zeros({5, 2})}}).at("p").shape, (Shape{5, 2}));
}

TEST_P(Embedding, ABadBatchThrowsAndChangesNothing) {
  write_nets();
  Trainer hurt("solver.prototxt", {}, settings());
  Trainer clean("solver.prototxt", {}, settings());
  EXPECT_EQ(hurt.step({kBatch}), clean.step({kBatch}));
  const auto with = [&](const std::string& blob, const Array& array) {
    Arrays batch = kBatch;
    batch[blob] = array;
    return error_from([&] { hurt.step({batch}); });
  };
  const Error label = with("y", {{3}, {0, 2, 0}});
  EXPECT_EQ(std::tuple(label.code, label.index, label.iteration),
            std::tuple(Code::label_out_of_range, std::vector<int64_t>{1}, 1));
  EXPECT_EQ(with("x", {{3, 2}, {1, 0, NAN, 1, 2, 0}}).message, "x holds NaN");
  EXPECT_EQ(with("x", Array::zeros({3, 5})).message,
            "score.0 would need the shape [2, 5], and it has [2, 2]");
  EXPECT_EQ(with("x", {{3, 2}, {1}}).message, "the input x has the shape [3, 2] and holds 1 value");
  EXPECT_EQ(with("z", Array::zeros({1})).code, Code::unknown_blob);
  EXPECT_EQ(error_from([&] { hurt.step(); }).message, "iter_size is 1, and step() was given 0");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(hurt.step({kBatch}), clean.step({kBatch}));

  Network network("deploy.prototxt", {}, settings());
  EXPECT_EQ(error_from([&] {
              network.forward({{"x", {{1, 2}, {NAN, 1}}}});
            }).code,
            Code::non_finite);
  EXPECT_EQ(network.forward({{"x", Array::zeros({1, 2})}}).at("p").values,
            (std::vector<float>{0.5, 0.5}));
}

TEST_P(Embedding, FitTakesViewsOfAnyTypeAndNamesTheRowOfAFault) {
  write_nets();
  write_solver("base_lr: 0.5 max_iter: 9");
  std::array<double, 6> columns = {1, 0, 2, 0, 1, 0};
  std::array<int64_t, 3> labels = {};
  Trainer::Fit how{.metrics = false};
  how.data = [&](int64_t number) {
    labels = {0, number == 6 ? 2 : 1, 0};
    return InputBatch{{{"x", {columns.data(), {3, 2}, {1, 3}, Element::f64}},
                       {"y", {labels.data(), {3}, {}, Element::i64}}},
                      cat("batch ", number)};
  };
  Trainer fitted("solver.prototxt", {}, settings());
  const Error error = error_from([&] { fitted.fit(how); });
  EXPECT_EQ(error.record, "batch 6, row 1");
  EXPECT_EQ(error.state, "no update used this batch; saved run_iter_6.solverstate");
  fitted.fit(how);

  Trainer stepped("solver.prototxt", {}, settings());
  while (stepped.iteration() < 9) stepped.step({kBatch});
  EXPECT_EQ(fitted.read("score.weight"), stepped.read("score.weight"));
}

TEST_P(Embedding, ATrainerOnADatasetCanSkipABadRecord) {
  write_job("");
  write_lmdb("train_lmdb", 40, [](int i) {
    return i == 5 ? Record{Array::zeros({1, 8, 8}), 9} : banded_image(i);
  });
  Trainer trainer("solver.prototxt", {}, settings());
  trainer.step();
  for (int again = 0; again < 2; ++again)
    EXPECT_EQ(error_from([&] { trainer.step(); }).record, "record005");
  trainer.skip();
  trainer.step();
  EXPECT_EQ(trainer.iteration(), 3);
}

Options linear_net() {
  Options net = Options::net();
  net.add("layer", Options::layer("in", "Input", {}, {"x"}).add("input_param.shape.dim", {1, 2}));
  Options product = Options::layer("fc", "InnerProduct", {"x"}, {"h"});
  net.add("layer", product.set("inner_product_param.num_output", 2));
  net.add("layer", Options::layer("relu", "ReLU", {"h"}, {"y"}).set("loss_weight", 3));
  return net;
}

const Arrays kRow = {{"x", {{1, 2}, {1, 2}}}};

TEST_P(Embedding, ANetBuiltInCodeHasItsArraysByName) {
  Settings how = settings();
  how.keep = {"h"};
  Network network(linear_net(), {}, how);
  EXPECT_THAT(network.parameters(), testing::ElementsAre("fc.weight", "fc.bias"));
  EXPECT_EQ(error_from([&] { network.read("h"); }).message, "h has not been computed yet");
  network.write("fc.weight", {{2, 2}, {1, 1, -1, 0}});
  EXPECT_EQ(network.forward(kRow).at("y"), (Array{{1, 2}, {3, 0}}));
  EXPECT_EQ(network.read("h"), (Array{{1, 2}, {3, -1}}));
  EXPECT_EQ(error_from([&] { network.read("x"); }).help,
            "name it in the setting `keep`, where * stands for any text");
  EXPECT_EQ(error_from([&] { network.read("fc.wieght"); }).help, "did you mean fc.weight?");
  EXPECT_EQ(error_from([&] { network.write("fc.bias", Array::zeros({3})); }).code,
            Code::shape_mismatch);
  EXPECT_EQ(error_from([&] {
              network.write("fc.0", {{2, 2}, {0, 0, NAN, 0}});
            }).index,
            (std::vector<int64_t>{1, 0}));
  EXPECT_EQ(network.read("fc.0"), (Array{{2, 2}, {1, 1, -1, 0}}));
}

TEST_P(Embedding, ATrainerGivesGradientsTheRateAndTests) {
  write_file("solver.prototxt",
             "base_lr: 0.5 lr_policy: 'exp' gamma: 0.5 test_iter: 2 test_interval: 9");
  Settings how = settings();
  how.keep = {"h.diff", "x.diff", "fc.weight.diff"};
  Trainer trainer("solver.prototxt", {.tests = true, .net = linear_net()}, how);
  trainer.write("fc.weight", {{2, 2}, {1, 1, -1, 0}});
  EXPECT_EQ(trainer.test({kRow, {{"x", {{1, 2}, {1, 0}}}}}).at("y"), (Array{{1, 2}, {2, 0}}));
  EXPECT_EQ(trainer.step({kRow}), 9);
  EXPECT_EQ(trainer.read("h.diff"), (Array{{1, 2}, {3, 0}}));
  EXPECT_EQ(trainer.read("x.diff"), (Array{{1, 2}, {3, 3}}));
  EXPECT_EQ(trainer.read("fc.weight.diff"), (Array{{2, 2}, {3, 6, 0, 0}}));
  EXPECT_EQ(trainer.read("fc.weight"), (Array{{2, 2}, {-0.5, -2, -1, 0}}));
  trainer.step({kRow});
  EXPECT_FLOAT_EQ(trainer.rate(), 0.25);
  EXPECT_EQ(error_from([&] { trainer.test({kRow}); }).message,
            "test_iter is 2, and test() was given 1");
  EXPECT_EQ(error_from([&] { trainer.test({}, 1); }).message, "there is no test net 1");
}

TEST_P(Embedding, AWrittenWeightCannotMakeAnUpdateOverflow) {
  write_file("solver.prototxt", "base_lr: 3 lr_policy: 'fixed' weight_decay: 1");
  Trainer trainer("solver.prototxt", {.net = linear_net()}, settings());
  const Arrays zeros = {{"x", Array::zeros({1, 2})}};
  for (int i = 0; i < 2; ++i) trainer.step({zeros});
  const Array large{{2, 2}, {3e38, 0, 0, 0}};
  trainer.write("fc.weight", large);
  EXPECT_EQ(error_from([&] { trainer.step({zeros}); }).code, Code::non_finite);
  EXPECT_EQ(trainer.read("fc.weight"), large);
}

TEST_P(Embedding, SettingsGivePluginsStagesAndTheLogsDestination) {
  Settings how = settings();
  how.plugins = {plugin_path("planted")};
  how.stages = {"double"};
  std::vector<Code> warnings;
  how.log = [&](std::string_view /*line*/, const Report* warning) {
    if (warning != nullptr) warnings.push_back(warning->code);
  };
  Network network(Options::parse_net(
                      "input: 'x' input_shape { dim: [1, 2] } debug_info: true "
                      "layer { type: 'Twice' bottom: 'x' top: 'y' include { stage: 'double' } }"),
                  {}, how);
  EXPECT_EQ(network.forward(kRow).at("y"), (Array{{1, 2}, {2, 4}}));
  EXPECT_THAT(warnings, testing::ElementsAre(Code::no_effect));
}

TEST_P(Embedding, AnImageIsPreparedAsTheTestNetsWere) {
  write_job("max_iter: 1 test_iter: 1 test_interval: 1", "", "mean_value: 10");
  write_file("classes.txt", "a\nb\nc\nd\n");
  train(settings());
  ASSERT_EQ(
      shell(
          "mini_export --model net.prototxt --weights run_iter_1.caffemodel --out deploy.prototxt")
          .status,
      0);
  write_file("grey.png", png_bytes(1, 2, 2, {30, 30, 30, 30}));
  const Network network("deploy.prototxt", {"deploy.caffemodel"}, settings());
  EXPECT_EQ(network.prepare("grey.png"),
            (Array{{1, 1, 8, 8}, std::vector<float>(64, 20 * 0.00390625F)}));
  EXPECT_THAT(network.classes(), testing::ElementsAre("a", "b", "c", "d"));
  EXPECT_EQ(
      error_from([] { Network("deploy.prototxt", {}, settings()).prepare("grey.png"); }).message,
      "the weights do not say how an image is prepared for data");
}

}  // namespace
}  // namespace mini
